"""The `Teacher` interface, and the teachers that are a pipeline or a function. `llm.py` has the third kind."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from hashlib import blake2b
from numbers import Real
from types import CodeType
from typing import Any, NamedTuple

from spacy.language import Language
from spacy.pipeline import MultiLabel_TextCategorizer
from spacy.util import minibatch
from thinc.api import to_numpy

from ..errors import HanError
from ..io.frames import is_a
from ..io.records import Record, in_batches
from ..labels.cells import from_transformers
from ..labels.space import Decision
from ..labels.spelling import as_probability, spelling
from ..pipeline.components import Component, classifiers
from ..scoring.base import Text, texts_of
from ..scoring.scorer import AnyScorer, Scorer
from ..scoring.workers import Workers
from ..text.tokenizer import tokenizer_name

Answer = dict[str, float] | list[str] | str
"""A teacher's answer: scores by label, all the labels that apply, or a string that says why the reply is of no use."""

_TEXTS_AT_ONCE = 256
_OWN_LIBRARIES = ("spacy", "spacy_han", "spacy_transformers")


class Reply(NamedTuple):
    record: Record
    answer: Answer
    seconds: float
    is_final: bool = True
    """False if the request failed, so that another run asks again."""


class Teacher(ABC):
    identity: bytes
    """A digest of all that is known to decide the teacher's answers."""
    is_known: bool
    """True if nothing outside `identity` decides the answers. A user's own code can read anything."""
    size = 0
    features: Sequence[str] = ()
    """The columns that the teacher reads besides the text."""
    threshold = 0.5
    """The score from which a multi-label teacher chooses a label."""
    may_abstain = False
    """True if the teacher can be right to give no usable answer."""

    def gives(self, answers: Sequence[tuple[str, Answer]]) -> bool | None:
        """Return whether the teacher gives these answers for these texts, or None if it cannot be asked for free."""
        return None

    @abstractmethod
    def replies(self, records: Iterable[Record]) -> Generator[list[Reply], None, None]:
        """Yield batches of replies, one for each record, in any order."""


def digest(*parts: Any) -> bytes:
    encoded = (
        part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=str).encode() for part in parts
    )
    return blake2b(b"".join(blake2b(part).digest() for part in encoded), digest_size=16).digest()


class PipelineTeacher(Teacher):
    def __init__(self, scorer: AnyScorer | Scorer, component: str | None, workers: Workers) -> None:
        self.scorer = scorer
        self.component = component
        self.workers = workers
        self.features = scorer.features
        nlp = scorer.nlp
        pipes: dict[str, Any] = dict(nlp.pipeline)
        our_pipes = {classifier.name: classifier for classifier in classifiers(nlp)}
        stored = {name: pipe.to_bytes(exclude=["vocab"]) for name, pipe in pipes.items() if hasattr(pipe, "to_bytes")}
        foreign = [pipe for pipe in pipes.values() if type(pipe).__module__.partition(".")[0] not in _OWN_LIBRARIES]
        self.size = sum(map(len, stored.values())) + nlp.vocab.vectors.data.nbytes
        self.is_known = not foreign
        for name, pipe in pipes.items():
            if isinstance(pipe, MultiLabel_TextCategorizer) and component in (None, name):
                self.threshold = pipe.cfg["threshold"]
        # Our settings, classes and file format change between releases, while a model's numbers do not.
        configs = {name: block for name, block in nlp.config["components"].items() if name not in our_pipes}
        states = (_numbers_of(our_pipes[name]) if name in our_pipes else state for name, state in stored.items())
        tokenizer = nlp.lang if type(nlp.tokenizer).__module__.startswith("spacy_han") else tokenizer_name(nlp)
        described = configs, nlp.pipe_names, component, tokenizer, list(map(_code_of, foreign))
        self.identity = digest(described, to_numpy(nlp.vocab.vectors.data).tobytes(), *states)

    def gives(self, answers: Sequence[tuple[str, Answer]]) -> bool | None:
        if not self.is_known:
            return None
        current = self.scorer.score([Text(text) for text, _ in answers]).cats
        return all(_are_close(kept, cats) for (_, kept), cats in zip(answers, current))

    def replies(self, records: Iterable[Record]) -> Generator[list[Reply], None, None]:
        with closing(self.workers.score(self.scorer, self.component, _batches(records))) as batches:
            for batch, scored in batches:
                yield [
                    Reply(record, _checked(cats), scored.seconds / len(batch))
                    for record, cats in zip(batch, scored.cats)
                ]


class DecidingTeacher(PipelineTeacher):
    """A teacher that answers with a classifier's decisions, by its own threshold and rules, and not its scores."""

    may_abstain = True

    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer, scorer.component.name, Workers())
        self._own = scorer
        calibration = scorer.classifier.calibration
        rules = list(calibration.rules), calibration.familiarity, scorer.space.threshold
        self.identity = digest(self.identity, rules, calibration.abstention and calibration.abstention.threshold)

    def gives(self, answers: Sequence[tuple[str, Answer]]) -> bool:
        return False  # Only scores were ever kept under another digest.

    def replies(self, records: Iterable[Record]) -> Generator[list[Reply], None, None]:
        space = self._own.space
        for batch in _batches(records):
            scored = self._own.score(texts_of(batch))
            decisions = scored.over(space.names)
            # Unless the classifier `is_final`, a later component may change its scores, so the choice is made anew.
            chosen = decisions.chosen if self._own.is_final else space.predict(decisions.scores)
            answers = map(_as_answer, space.to_decisions(chosen, decisions.decided))
            yield [Reply(record, answer, scored.seconds / len(batch)) for record, answer in zip(batch, answers)]


def _as_answer(decision: Decision) -> Answer:
    if decision is None:
        return "no decision, as it is not sure enough"
    return {decision: 1.0} if isinstance(decision, str) else decision


def _numbers_of(component: Component) -> bytes:
    """Return a digest of a classifier's labels, weights, branch mix and offsets."""
    classifier = component.classifier
    arrays = [tensor.cpu().numpy() for tensor in classifier.state_dict().values()]
    arrays += [classifier.calibration.mix, classifier.calibration.offsets]
    return digest(component.labels, *sorted(blake2b(array.tobytes()).digest() for array in arrays))


def _are_close(kept: Answer, cats: Mapping[str, float]) -> bool:
    return isinstance(kept, dict) and all(abs(cats.get(label, -1) - score) <= 1e-4 for label, score in kept.items())


class FunctionTeacher(Teacher):
    """A teacher that is a function of a list of texts.

    For each text, the function gives a label, a list of labels, a dict of scores, or a row of scores. It may also
    return what a transformers pipeline does, or a DataFrame with a column for each label.
    """

    is_known = False

    def __init__(self, function: Callable[[list[str]], Any], labels: Sequence[str] = ()) -> None:
        """Wrap `function`. `labels` names the scores in a row, which are otherwise named by their positions."""
        self.function = function
        self.labels = labels
        self.identity = digest(_code_of(function), list(labels))

    def replies(self, records: Iterable[Record]) -> Generator[list[Reply], None, None]:
        for batch in _batches(records):
            began = time.perf_counter()
            given = self.function([record.text for record in batch])
            answers = _one_for_each_text(given)
            if len(answers) != len(batch):
                raise HanError(
                    f"The teacher gave {len(answers)} answers for {len(batch)} texts. Return a list with one each."
                )
            seconds = (time.perf_counter() - began) / len(batch)
            yield [Reply(record, self._read(answer), seconds) for record, answer in zip(batch, answers)]

    def _read(self, given: Any) -> Answer:
        given = from_transformers(given.tolist() if hasattr(given, "tolist") else given)
        if isinstance(given, Mapping):
            return _checked(given)
        if not isinstance(given, list | tuple | set):
            return {spelling(given): 1.0} if spelling(given) else "no answer"
        if all(isinstance(item, str) for item in given):
            return sorted(filter(None, map(spelling, given)))
        if self.labels and len(self.labels) != len(given):
            return "a row of scores that is not as long as the list of labels"
        return _checked(dict(zip(self.labels or range(len(given)), given)))


def _one_for_each_text(given: Any) -> list[Any]:
    """Return a function's result as one answer for each text. Iterating over a DataFrame would give its columns."""
    if is_a(given, "pandas", "DataFrame") or is_a(given, "polars", "DataFrame"):
        names = list(given.columns)
        rows = given.to_numpy().tolist()
        # A lone column that is not all numbers holds labels. Columns named 0, 1 and so on are pandas' default, so
        # their rows stay lists, which `labels` can name.
        if len(names) == 1 and not all(isinstance(cell, Real) for (cell,) in rows):
            return [cell for (cell,) in rows]
        return rows if names == list(range(len(names))) else [dict(zip(names, row)) for row in rows]
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else []


def make_teacher(given: Any, component: str | None, workers: Workers, labels: Sequence[str] = ()) -> Teacher:
    if callable(given) and not isinstance(given, Language):
        if workers.n_process > 1 or workers.scheduler:
            raise HanError("A function runs in this process. Leave out `n_process=` and `scheduler=`.")
        return FunctionTeacher(given, labels)
    workers.check(given)
    scorer = AnyScorer(given, component, -1 if isinstance(given, Language) else workers.own_gpu)
    return PipelineTeacher(scorer, component, workers)


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    return (part for run in in_batches(records) for part in minibatch(run, _TEXTS_AT_ONCE))


def _checked(cats: Mapping[Any, Any]) -> Answer:
    """Return the scores rounded, or the reason that they cannot be used."""
    if not cats:
        return "no answer, as from a pipeline that sets no doc.cats"
    scores = {}
    for label, value in cats.items():
        score = as_probability(float(value)) if isinstance(value, Real) else None
        if score is None:
            return "a score that is not a number from 0 to 1"
        scores[str(label)] = round(score, 6)
    return scores


def _code_of(function: Any) -> list[Any]:
    """Return what tells one callable from another in any process: its name, its code, and the strings it holds."""

    def described(code: Any) -> Any:
        if isinstance(code, CodeType):
            return [code.co_code.hex(), code.co_names, *map(described, code.co_consts)]
        return sorted(map(repr, code)) if isinstance(code, frozenset) else repr(code)

    if isinstance(function, partial):
        held = [*function.args, *function.keywords.values()]
        description = _code_of(function.func)
    else:
        called = function if hasattr(function, "__code__") else function.__call__
        attributes = getattr(getattr(called, "__self__", None), "__dict__", {})
        held = list(attributes.values())
        for cell in getattr(called, "__closure__", None) or ():
            with suppress(ValueError):  # The variable has no value yet.
                held.append(cell.cell_contents)
        description = [called.__qualname__, described(getattr(called, "__code__", None))]
    return [description, [value for value in held if isinstance(value, str)]]
