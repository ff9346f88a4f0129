"""`doc._.confidence` and `doc._.decision`: one record of plain values in `user_data`, and its getters."""

from typing import Any

from spacy.tokens import Doc

from ..errors import HanError

FORMAT = 1


def store_decision(doc: Doc, key: str, confidence: float, chosen: float | list[float] | None) -> None:
    """`chosen` is the score of the label to act on, or those of several. A model does not know its labels' names."""
    doc.user_data[f"spacy_han.{key}.decision"] = {"format": FORMAT, "confidence": confidence, "chosen": chosen}


def _record(doc: Doc, key: str) -> dict[str, Any] | None:
    record = doc.user_data.get(f"spacy_han.{key}.decision")
    if record and record["format"] > FORMAT:
        raise HanError(f"This Doc's decision has format {record['format']}, from a newer spacy-han. Upgrade it.")
    return record


def get_confidence(doc: Doc, key: str = "attention") -> float | None:
    record = _record(doc, key)
    return record["confidence"] if record else None if len(doc) else 0.0


def get_decision(doc: Doc, key: str = "attention") -> str | list[str] | None:
    record = _record(doc, key)
    if record is None or (chosen := record["chosen"]) is None:
        return None
    if isinstance(chosen, float):
        return next((label for label, score in doc.cats.items() if score == chosen), None)
    return [label for label, score in doc.cats.items() if score in chosen]
