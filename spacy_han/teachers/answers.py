"""What a student can get from a teacher: its scores, which are kept on disk, more text for it to score, and vectors."""

import json
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from hashlib import blake2b
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from .._util.files import write_json
from .._util.progress import progress_bar
from ..errors import HanError
from ..io.records import Record, in_batches
from ..model.branches.encoder import EncoderBranch
from ..scoring.scorer import AnyScorer
from ..scoring.workers import Workers
from ..text.tokens import Tokens

_TEXTS_PER_FILE = 256
_WORDS_FROM_ENCODER = 16_000
_MAX_WORDS = 28_000
_LOGIT_DIMENSIONS = 16
_VECTOR_LENGTH = 2.0  # About that of word2vec's, which the learning rates are set for.


class Teacher:
    """Each batch's answers go into a file named for the teacher and the texts, so none is asked for twice."""

    def __init__(self, scorer: AnyScorer, component: str | None, workers: Workers, folder: Path) -> None:
        self.scorer, self.component, self.workers, self.folder = scorer, component, workers, folder
        pipes: list[Any] = [pipe for _, pipe in scorer.nlp.pipeline if hasattr(pipe, "to_bytes")]
        state = [pipe.to_bytes(exclude=["vocab"]) for pipe in pipes]
        self.size = sum(map(len, state)) + scorer.nlp.vocab.vectors.data.nbytes
        described = json.dumps([scorer.nlp.config["components"], component], sort_keys=True, default=str)
        self._digest = blake2b(b"".join([described.encode(), *state]), digest_size=12)

    def ask(self, records: Iterable[Record], total: int, title: str) -> "Answers":
        files: list[Path] = []

        def unanswered() -> Iterator[list[Record]]:
            for batch in (part for run in in_batches(records) for part in minibatch(run, _TEXTS_PER_FILE)):
                files.append(self._file(batch))
                if files[-1].exists():
                    bar.update(len(batch))
                else:
                    yield batch

        scored = self.workers.score(self.scorer, self.component, unanswered())
        with closing(scored), progress_bar(title, "texts", total=total) as bar:
            for batch, found in scored:
                rows = [{"text": one.text, "cats": _checked(one, cats)} for one, cats in zip(batch, found.cats)]
                write_json(self._file(batch), {"seconds": found.seconds, "rows": rows}, indent=None)
                bar.update(len(batch))
        return Answers(files)

    def _file(self, batch: list[Record]) -> Path:
        digest = self._digest.copy()
        digest.update(json.dumps([record.text for record in batch]).encode())
        return self.folder / f"{digest.hexdigest()}.json"


def _checked(record: Record, cats: dict[str, Any]) -> dict[str, float]:
    if not cats:
        raise HanError(f"The teacher sets no doc.cats for {record.origin}. Give a pipeline that classifies texts.")
    for label, value in cats.items():
        if not isinstance(value, Real) or not -1e-6 <= float(value) <= 1 + 1e-6:
            raise HanError(f"The teacher gives {label!r} the score {value!r} for {record.origin}. It must be 0 to 1.")
    return {str(label): round(min(1.0, max(0.0, float(value))), 6) for label, value in cats.items()}


class Answers:
    """Rows of `text` and `cats`, streamed from disk."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def _read(self) -> Iterator[dict[str, Any]]:
        for file in self.files:
            try:
                yield json.loads(file.read_text("utf-8"))
            except ValueError as error:
                raise HanError(f"{file} is cut short or damaged. Delete it, and use `resume=True`.") from error

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row for answer in self._read() for row in answer["rows"])

    def texts_per_second(self) -> float:
        """Of one worker."""
        texts, seconds = np.sum([(len(answer["rows"]), answer["seconds"]) for answer in self._read()], axis=0)
        return float(texts / seconds)


def splice_texts(texts: Sequence[str], count: int, seed: int, *, spaced: bool) -> list[str]:
    """New texts: a stretch of one, or the start of one and the end of another. They part words that always co-occur."""
    rng, made = random.Random(seed), []
    for _ in range(count):
        first, second = (text.split() if spaced else list(text) for text in rng.choices(texts, k=2))
        if rng.random() < 0.5:
            length = rng.randint(-(-len(first) // 4), -(-3 * len(first) // 4))
            parts = first[(start := rng.randint(0, len(first) - length)) : start + length]
        else:
            parts = first[: rng.randint(1, len(first))] + second[rng.randrange(len(second)) :]
        made.append((" " if spaced else "").join(parts))
    return [text for text in made if text.strip()]


def encoder_vectors(
    encoder: EncoderBranch, nlp: Language, batches: Iterable[Tokens], width: int
) -> tuple[list[str], np.ndarray]:
    """Vectors for the words of `batches` and of the encoder's own vocabulary: its view of each word alone.

    A few dimensions hold the word's logits, so that a word that no text has still says what the teacher takes it for.
    """
    counts = Counter(word.lower() for tokens in batches for word in tokens.texts(~tokens.blank))
    pieces = encoder.readers[0].pieces.tokenizer.get_vocab()
    whole = (piece.lstrip("▁Ġ").lower() for piece in sorted(pieces, key=pieces.__getitem__))
    pattern = re.compile("[\u4e00-\u9fff]" if nlp.lang == "zh" else r"[^\W\d_\u2e80-\U0010ffff]{3,}")
    own = list(filter(pattern.fullmatch, whole))[:_WORDS_FROM_ENCODER]
    frequent = [word for word, count in counts.most_common(_MAX_WORDS) if count > 1]
    words = list(dict.fromkeys([*frequent, *own]))[:_MAX_WORDS] or list(counts)
    parts = progress_bar("Encoding words", "batches", list(minibatch(words, 512)))
    found = [encoder.describe(Tokens.of([Doc(nlp.vocab, words=[w], spaces=[False]) for w in batch])) for batch in parts]
    meanings, logits = map(np.concatenate, zip(*found))
    logits = _principal(logits, min(_LOGIT_DIMENSIONS, width // 4))
    vectors = np.hstack([_principal(meanings, width - logits.shape[1]), 0.5 * logits])
    return words, np.pad(vectors, [(0, 0), (0, width - vectors.shape[1])]).astype(np.float32)


def _principal(vectors: np.ndarray, count: int) -> np.ndarray:
    """The first principal components, scaled to a usual length."""
    centred = vectors - vectors.mean(0) * (len(vectors) > 1)
    reduced = centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :count]
    return reduced * _VECTOR_LENGTH / max(1e-9, np.linalg.norm(reduced, axis=1).mean())
