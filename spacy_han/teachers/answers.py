"""Asking a teacher only what is not yet known, and reading its answers as labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

from .._util.progress import progress_bar
from ..errors import HanError, warn
from ..io.records import Record, as_row
from ..io.tables import Row, list_places
from ..labels.spelling import Labels, is_distribution
from .store import Store, text_key
from .teacher import Teacher

_HOPELESS_AFTER = 20
_MOST_BLANKS = 0.2
"""The largest share of texts with no label that a single-label teacher gives. Above it, the teacher is multi-label."""


class Answers:
    """One teacher's answers, streamed from its store. Their labels and form are known once all have been asked for."""

    def __init__(self, teacher: Teacher, store: Store) -> None:
        self.teacher = teacher
        self.store = store
        self.labels: dict[str, None] = {}
        self._forms: Counter[str] = Counter()
        self._labels_per_answer: set[int] = set()
        self._failed: dict[bytes, str] = {}
        self._seconds = 0.0

    def _asked(self, record: Record) -> str:
        """Return all that the teacher sees of a record, as one string."""
        return f"{record.text}\0{sorted(record.columns.items())}" if self.teacher.features else record.text

    def has_reply(self, record: Record) -> bool:
        return self.store.get(self._asked(record)) is not None

    def unanswered(self, records: Iterable[Record]) -> Iterator[Record]:
        seen = set()
        for record in records:
            if (key := text_key(self._asked(record))) not in seen and not self.has_reply(record):
                seen.add(key)
                yield record

    def ask(self, records: Callable[[], Iterable[Record]], title: str) -> None:
        """Ask the teacher about the records that have no kept answer, and store its replies.

        Stop early, and raise `HanError`, if the teacher has never given a usable answer.
        """
        self.store.claim(lambda: (self._asked(record) for record in records()), self.teacher.gives)
        self.store.forget(self._asked(record) for record in self.unanswered(records()))  # Drops untrusted answers.
        total = sum(1 for _ in self.unanswered(records()))
        # An answer that is a string is no label, but the reason that the reply is of no use.
        useless = Counter[str]()
        has_answered = self.teacher.may_abstain or bool(self._forms) or any(self._kept(record) for record in records())
        with (
            closing(self.teacher.replies(self.unanswered(records()))) as batches,
            progress_bar(title, "texts", total=total) as bar,
        ):
            for replies in batches:
                self.store.put(
                    (self._asked(reply.record), reply.answer, reply.seconds) for reply in replies if reply.is_final
                )
                self._failed |= {
                    text_key(self._asked(reply.record)): str(reply.answer) for reply in replies if not reply.is_final
                }
                bar.update(len(replies))
                useless.update(reply.answer for reply in replies if isinstance(reply.answer, str))
                has_answered = has_answered or any(not isinstance(reply.answer, str) for reply in replies)
                if not has_answered and useless.total() >= _HOPELESS_AFTER:
                    break
        if useless and not has_answered:
            self.store.forget(self._asked(record) for record in records())
            raise HanError(
                f"None of the teacher's first {useless.total():,} answers can be used. The commonest is "
                f"{useless.most_common(1)[0][0]}. Check the teacher and the labels."
            )
        for answer, seconds in filter(None, map(self._kept, records())):
            self.labels |= dict.fromkeys(answer)
            self._forms[_form(answer)] += 1
            self._labels_per_answer.add(len(answer))
            self._seconds += seconds

    def _kept(self, record: Record) -> tuple[Any, float] | None:
        """Return a record's stored answer and the seconds that it took, or None if there is no usable one."""
        stored = self.store.get(self._asked(record))
        return None if stored is None or isinstance(stored[0], str) else stored

    @property
    def gives_one_label(self) -> bool:
        """Return whether the answers so far are those of a teacher that gives each text one label."""
        # Scores that add up to less than 1 mean multi-label ones, unless the teacher gives only its top k labels.
        is_top_k = len(self._labels_per_answer) == 1 and max(self._labels_per_answer) < len(self.labels)
        if self._forms["sum below 1"] and not is_top_k:
            return False
        return not self._forms["several"] and self._forms["none"] <= _MOST_BLANKS * self._forms.total()

    @property
    def exclusive(self) -> bool:
        return len(self.labels) > 1 and self.gives_one_label

    @property
    def texts_per_second(self) -> float:
        """Return the teacher's speed on one worker."""
        return self._forms.total() / max(self._seconds, 1e-9)

    def cats(self, record: Record) -> Labels | str:
        """Return the teacher's scores for a record, or the reason that there are none."""
        # An answer is a list of all the labels that apply, a dict of scores, or a string that gives a reason.
        answer, _ = self.store.get(self._asked(record)) or (self._failed[text_key(self._asked(record))], 0)
        if isinstance(answer, list):
            return dict.fromkeys(self.labels, 0.0) | dict.fromkeys(answer, 1.0)
        if isinstance(answer, str) or not self.exclusive:
            return answer
        if _form(answer) == "none":
            return "a score of 0 for every label"
        if len(answer) < len(self.labels) and (len(answer) == 1 or _form(answer) == "sum below 1"):
            rest = (1 - sum(answer.values())) / (len(self.labels) - len(answer))  # What the top labels leave.
            return dict.fromkeys(self.labels, rest) | answer
        return answer

    def chosen_labels(self, record: Record) -> list[str] | None:
        """Return the labels that the teacher chose for a record, or None if it gave no usable answer."""
        if isinstance(cats := self.cats(record), str):
            return None
        if self.gives_one_label:
            return [max(cats, key=cats.__getitem__)]
        return [label for label, score in cats.items() if score >= self.teacher.threshold]

    def usable(self, records: Iterable[Record]) -> Iterator[tuple[Record, Labels]]:
        return ((record, cats) for record in records if not isinstance(cats := self.cats(record), str))

    def as_rows(self, records: Iterable[Record]) -> Iterator[Row]:
        return (as_row(record, cats) for record, cats in self.usable(records))

    def list_unusable(self, records: Iterable[Record], outcome: str) -> None:
        """Warn of the records that got no usable answer, by source and reason. `outcome` says what became of them."""
        places_by_cause = defaultdict(list)
        for record in records:
            if isinstance(reason := self.cats(record), str):
                places_by_cause[record.source.name, reason.partition(", such as")[0]].append(record.row.place)
        for (name, reason), places in places_by_cause.items():
            warn(f"{outcome} in {name}, because the teacher gave {reason}: {list_places(places)}")


def _form(answer: Labels | list[str]) -> str:
    """Return how many labels an answer gives: "none", "one", "several", or for such scores "sum below 1".

    A list is the form of a multi-label answer, so it counts as "several" whatever its length.
    """
    if isinstance(answer, list):
        return "several"
    if not any(answer.values()):
        return "none"
    if len(answer) == 1 or is_distribution(answer):
        return "one"
    return "sum below 1" if sum(answer.values()) < 1 else "several"
