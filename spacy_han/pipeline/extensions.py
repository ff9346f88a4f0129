"""Attention, decisions and evidence on the Doc: records in `user_data`, and the extensions that read them.

A record holds only plain values, so it survives every way that spaCy has of saving a Doc. The first pipe to use a key
keeps it. A later pipe's record is stored beside the first, and is found by that pipe's name.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from spacy.attrs import IDX, SENT_START
from spacy.tokens import Doc, Span, Token

from .. import migrations
from ..errors import HanError

if TYPE_CHECKING:  # That module imports Numba, which every spaCy process would then load.
    from ..labels.space import Decision

ATTENTION_FORMAT = 3
DECISION_FORMAT = 2
EVIDENCE_FORMAT = 1
_EVIDENCE = "spacy_han:evidence"  # No `attention_key` can make this key.
_PREFIX = "spacy_han."
_DEFAULT_DECISION = "spacy_han.attention.decision"
_LEVELS = ("token", "word", "sentence", "spans")


def _store_record(doc: Doc, key: str, suffix: str, record: dict[str, Any]) -> None:
    """Store a record under `key`. If another pipe's is there, add this pipe's name, as in "attention.topics"."""
    earlier = doc.user_data.get(_PREFIX + key + suffix, record)
    pipe = record["pipe"]
    pipe_key = key if earlier.get("pipe", pipe) == pipe else f"{key}.{pipe}"
    doc.user_data[_PREFIX + pipe_key + suffix] = record


def _records_by_pipe(doc: Doc, field: str) -> dict[str, dict[str, Any]]:
    """Return the Doc's records of one kind, by their pipes' names. The kind is known by having this `field`."""
    ours = (record for key, record in doc.user_data.items() if isinstance(key, str) and key.startswith(_PREFIX))
    return {record["pipe"]: record for record in ours if field in record and "pipe" in record}


def _check_format(record: dict[str, Any] | None, newest: int, kind: str) -> None:
    if record and record["format"] > newest:
        raise HanError(f"This Doc's {kind} has format {record['format']}, from a newer spacy-han. Upgrade it.")


def store_decision(doc: Doc, key: str, pipe: str, confidence: float, decision: Decision) -> None:
    record = {"format": DECISION_FORMAT, "pipe": pipe, "confidence": confidence, "decision": decision}
    _store_record(doc, key, ".decision", record)


def _decision_record(doc: Doc, pipe: str | None) -> dict[str, Any] | None:
    """Return the decision record of `pipe`. With no name, return that under the default key, or else the first."""
    if pipe:
        record = _records_by_pipe(doc, "decision").get(pipe)
    else:
        record = doc.user_data.get(_DEFAULT_DECISION) or next(iter(_records_by_pipe(doc, "decision").values()), None)
    _check_format(record, DECISION_FORMAT, "decision")
    return record and migrations.upgrade_decision(record, doc.cats)


def get_confidence(doc: Doc, pipe: str | None = None) -> float | None:
    if record := _decision_record(doc, pipe):
        return record["confidence"]
    return None if len(doc) else 0.0


def get_decision(doc: Doc, pipe: str | None = None) -> Decision:
    decision = (_decision_record(doc, pipe) or {}).get("decision")
    return decision if isinstance(decision, str | None) else list(decision)  # A DocBin makes it a tuple.


def get_decisions(doc: Doc) -> dict[str, Decision]:
    return {pipe: get_decision(doc, pipe) for pipe in _records_by_pipe(doc, "decision")}


def store_attention(doc: Doc, key: str, pipe: str, weights: np.ndarray, spans: np.ndarray | None, rule: tuple) -> None:
    """Store the `weights` of the Doc's tokens, or of these `spans` of its text.

    Most records are never read, so the weights are shared out to words and sentences only on the first read.
    """
    record = {
        "format": ATTENTION_FORMAT,
        "pipe": pipe,
        "weights": weights.astype("<f4").tobytes(),
        "spans": None if spans is None else spans.astype("<u4").tobytes(),
        "rule": tuple(rule),
        "starts": doc.to_array(SENT_START).astype(np.int8).tobytes(),  # A later component may set others.
        "offsets": doc.to_array(IDX).astype("<u4").tobytes(),  # Shows later whether the tokens have changed.
    }
    _store_record(doc, key, "", record)


def get_attention(doc: Doc, key: str = "attention", *, level: str = "token") -> Any:
    """Return the attention that the classifier with this `attention_key` or pipe name left on a Doc, or None.

    level: "token" gives one weight a token, summing to 1. "word" gives weights that sum to 1 in each
        sentence, "sentence" the sentences' weights, and "spans" those sentences.
    """
    if level not in _LEVELS:
        raise HanError(f"level must be one of {', '.join(_LEVELS)}, but it is {level!r}.")
    if not len(doc):
        return [] if level == "spans" else np.zeros(0, dtype=np.float32)
    record = _read(doc, key, 0, len(doc))
    if record is None:
        return None
    words, sentences, ends = record
    if level == "spans":
        return [doc[start:end] for start, end in zip([0, *ends.tolist()], ends.tolist())]
    if level == "token":
        return words * np.repeat(sentences, np.diff(ends, prepend=0))
    return (words if level == "word" else sentences).copy()


def _read(doc: Doc, key: str, start: int, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the stored word weights, sentence weights and sentence ends, or None if the Doc has no such record.

    Raise unless the tokens from `start` to `end` are the ones that the model read.
    """
    record = doc.user_data.get(f"spacy_han.{key}") or _records_by_pipe(doc, "offsets").get(key)
    if record is None:
        return None
    _check_format(record, ATTENTION_FORMAT, "attention")
    _check_tokens(doc, record, start, end, "attention")
    if "words" not in record:  # It has the weights of the model's own tokens. The first read maps them to the Doc's.
        from .doc_attention import share_to_doc  # spaCy imports this module in every process, and that loads Numba.

        record.update(share_to_doc(doc, record))
    words = np.frombuffer(record["words"], "<f4")
    sentences = np.frombuffer(record["sentences"], "<f4")
    return words, sentences, np.frombuffer(record["ends"], "<u4")


def _check_tokens(doc: Doc, record: dict[str, Any], start: int, end: int, kind: str) -> None:
    """Raise unless the tokens from `start` to `end` are the ones that the model read."""
    offsets = np.frombuffer(record["offsets"], "<u4")
    if len(offsets) != len(doc):
        same = False
    elif end - start == len(doc):
        same = np.array_equal(offsets, doc.to_array(IDX))
    else:  # Checking the whole Doc would make a loop over its tokens quadratic.
        same = offsets[start : end + 1].tolist() == [token.idx for token in doc[start : end + 1]]
    if not same:
        raise HanError(
            f"This Doc's tokens have changed since its {kind} was computed, so the weights no longer fit. "
            "Run the classifier again after retokenising: nlp(doc)."
        )


def store_evidence(doc: Doc, label: str, baseline: float, scores: np.ndarray) -> None:
    doc.user_data[_EVIDENCE] = {
        "format": EVIDENCE_FORMAT,
        "label": label,
        "baseline": baseline,
        "scores": scores.astype("<f4").tobytes(),
        "offsets": doc.to_array(IDX).astype("<u4").tobytes(),
    }


def _evidence(doc: Doc, start: int, end: int) -> np.ndarray | None:
    if (record := doc.user_data.get(_EVIDENCE)) is None:
        return None
    _check_format(record, EVIDENCE_FORMAT, "evidence")
    _check_tokens(doc, record, start, end, "evidence")
    return np.frombuffer(record["scores"], "<f4")[start:end].copy()


def _sum(doc: Doc, start: int, end: int) -> float | None:
    """Return the total attention of the tokens from `start` to `end`, or None if the Doc has none."""
    record = _read(doc, "attention", start, end)
    if record is None:
        return None
    words, sentences, ends = record
    owners = np.searchsorted(ends, np.arange(start, end, dtype=ends.dtype), side="right")
    return float((words[start:end] * sentences[owners]).sum())


# Named functions, because `n_process` pickles the getters.
def _word_attention(doc: Doc) -> np.ndarray | None:
    return get_attention(doc, level="word")


def _sentence_attention(doc: Doc) -> np.ndarray | None:
    return get_attention(doc, level="sentence")


def _attention_sents(doc: Doc) -> list[Span] | None:
    return get_attention(doc, level="spans")


def _attention_json(doc: Doc) -> dict[str, Any] | None:
    """Return the attention as plain values, which `doc.to_json` takes. `start` and `end` count characters."""
    if (tokens := get_attention(doc)) is None:
        return None
    weighed = zip(get_attention(doc, level="spans"), get_attention(doc, level="sentence").tolist())
    sentences = [{"start": span.start_char, "end": span.end_char, "attention": weight} for span, weight in weighed]
    return {"tokens": tokens.tolist(), "sentences": sentences}


def _span_attention(span: Span) -> float | None:
    return _sum(span.doc, span.start, span.end)


def _token_attention(token: Token) -> float | None:
    return _sum(token.doc, token.i, token.i + 1)


def _doc_evidence(doc: Doc) -> np.ndarray | None:
    return _evidence(doc, 0, len(doc))


def _evidence_label(doc: Doc) -> str | None:
    return doc.user_data.get(_EVIDENCE, {}).get("label")


def _evidence_baseline(doc: Doc) -> float | None:
    return doc.user_data.get(_EVIDENCE, {}).get("baseline")


def _span_evidence(span: Span) -> float | None:
    scores = _evidence(span.doc, span.start, span.end)
    return None if scores is None else float(scores.sum())


def _token_evidence(token: Token) -> float | None:
    return _span_evidence(token.doc[token.i : token.i + 1])


def register_extensions() -> None:
    """Add each extension, unless another package already has its name."""
    extensions: list[tuple[Any, str, Any]] = [
        (Doc, "attention", get_attention),
        (Doc, "word_attention", _word_attention),
        (Doc, "sentence_attention", _sentence_attention),
        (Doc, "attention_sents", _attention_sents),
        (Doc, "attention_json", _attention_json),
        (Doc, "confidence", get_confidence),
        (Doc, "decision", get_decision),
        (Doc, "decisions", get_decisions),
        (Doc, "evidence", _doc_evidence),
        (Doc, "evidence_label", _evidence_label),
        (Doc, "evidence_baseline", _evidence_baseline),
        (Span, "evidence", _span_evidence),
        (Token, "evidence", _token_evidence),
        (Span, "attention", _span_attention),
        (Token, "attention", _token_attention),
    ]
    for owner, name, getter in extensions:
        if not owner.has_extension(name):
            owner.set_extension(name, getter=getter)
    if not Doc.has_extension("columns"):
        Doc.set_extension("columns", default={})
