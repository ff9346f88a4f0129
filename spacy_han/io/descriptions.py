"""What labels mean, in words that an encoder can read."""

import re
from collections.abc import Mapping
from typing import Any

from ..errors import HanError
from ..labels.spelling import label_key
from .data import Data
from .options import ReadOptions


def read_descriptions(data: Any, options: ReadOptions | None = None) -> dict[str, str]:
    """From a dict, or any table of labels and texts. Several descriptions of a label are joined."""
    if isinstance(data, Mapping) and all(isinstance(value, str) for value in data.values()):
        data = [{"label": [label], "text": text} for label, text in data.items()]
    try:
        records = list(
            Data(data, (options or ReadOptions()).remembering({"text_column": "description"}), labelled=True)
        )
    except HanError as error:
        reason = re.sub(r" Use `\w+=`\.", "", str(error))  # Those keywords are for the corpus.
        raise HanError(f"{reason} Label descriptions need the columns 'label' and 'description'.") from error
    found: dict[str, str] = {}
    for record in records:
        for label in record.labels:
            found[label] = f"{found.get(label, '')} {record.text.strip()}".strip()
    return found


def describe_label(label: str, descriptions: dict[str, str]) -> str:
    """Its description, or else its name as words. Empty for a mere code, such as 0, B or LABEL_1."""
    for name, description in descriptions.items():
        if label_key(name) == label_key(label):
            return description
    words = " ".join(re.sub(r"[_\-./:#]|(?<=[a-z])(?=[A-Z])", " ", label).split())
    is_code = re.fullmatch(r"((label|class|category|cat|topic) ?)?[a-z]?[\W\d]*", words, re.IGNORECASE)
    return "" if is_code else words
