"""What training remembers about a Doc. It goes away with the corpus that the Doc came from."""

from typing import Any

import numpy as np
from spacy.tokens import Doc

_KEY = "spacy_han.notes"


class Notes(dict):
    """Lives in `doc.user_data`, where spaCy saves it as an empty dict."""

    def __init__(self) -> None:
        self.features: dict[object, tuple[bytes, dict[Any, np.ndarray]]] = {}
        """For each set of branches: a digest of the tokens, and their features."""
        self.prediction: tuple[np.ndarray, np.ndarray] | None = None
        """For the scorer: the latest logits [branches, labels], and the branches' prior weights."""

    def attach(self, doc: Doc) -> None:
        doc.user_data[_KEY] = self

    def __deepcopy__(self, memo: Any) -> "Notes":
        return self  # `nlp.update` and `nlp.evaluate` give the model a copy of each Doc.

    def __reduce__(self) -> tuple[type, tuple]:
        return Notes, ()


def get_notes(doc: Doc) -> Notes | None:
    notes = doc.user_data.get(_KEY)
    return notes if isinstance(notes, Notes) else None
