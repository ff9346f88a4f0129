"""Where a classifier's records lie in `doc.user_data`, so that several classifiers do not disturb each other.

The first pipe to use a key keeps it. A later one's record lies beside that, and is found by the pipe's name.
"""

from typing import Any

from spacy.tokens import Doc

from ..errors import HanError

_PREFIX = "spacy_han."


def store_record(doc: Doc, key: str, suffix: str, record: dict[str, Any]) -> None:
    earlier, pipe = doc.user_data.get(_PREFIX + key + suffix, record), record["pipe"]
    own = key if earlier.get("pipe", pipe) == pipe else f"{key}.{pipe}"
    doc.user_data[_PREFIX + own + suffix] = record


def records_by_pipe(doc: Doc, field: str) -> dict[str, dict[str, Any]]:
    """Those of one kind, which is known by one of its fields."""
    ours = (record for key, record in doc.user_data.items() if isinstance(key, str) and key.startswith(_PREFIX))
    return {record["pipe"]: record for record in ours if field in record and "pipe" in record}


def check_format(record: dict[str, Any] | None, newest: int, what: str) -> None:
    if record and record["format"] > newest:
        raise HanError(f"This Doc's {what} has format {record['format']}, from a newer spacy-han. Upgrade it.")
