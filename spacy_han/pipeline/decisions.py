"""`doc._.confidence`, `doc._.decision` and `doc._.decisions`: records of plain values in `user_data`.

Format 2 has `pipe`, `confidence` and `decision`. Format 1 has `confidence`, and the scores of the `chosen` labels.
"""

from typing import Any

from spacy.tokens import Doc

from ..labels.space import Decision
from .records import check_format, records_by_pipe, store_record

FORMAT = 2


def store_decision(doc: Doc, key: str, pipe: str, confidence: float, decision: Decision) -> None:
    store_record(
        doc, key, ".decision", {"format": FORMAT, "pipe": pipe, "confidence": confidence, "decision": decision}
    )


def _record(doc: Doc, pipe: str | None) -> dict[str, Any] | None:
    record = records_by_pipe(doc, "decision").get(pipe) if pipe else doc.user_data.get("spacy_han.attention.decision")
    check_format(record, FORMAT, "decision")
    return record


def get_confidence(doc: Doc, pipe: str | None = None) -> float | None:
    record = _record(doc, pipe)
    return record["confidence"] if record else None if len(doc) else 0.0


def get_decision(doc: Doc, pipe: str | None = None) -> Decision:
    record = _record(doc, pipe) or {}
    if (chosen := record.get("chosen")) is None:
        decision = record.get("decision")
        return decision if isinstance(decision, str | None) else list(decision)  # A DocBin makes it a tuple.
    if isinstance(chosen, float):
        return next((label for label, score in doc.cats.items() if score == chosen), None)
    return [label for label, score in doc.cats.items() if score in chosen]


def get_decisions(doc: Doc) -> dict[str, Decision]:
    return {pipe: get_decision(doc, pipe) for pipe in records_by_pipe(doc, "decision")}
