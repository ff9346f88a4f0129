"""The texts that a student learns from, and those that it is measured on."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, compress, islice

import numpy as np

from ..decisions.splitter import Splitter
from ..errors import HanError, warn
from ..io.data import Data, read_unlabelled
from ..io.options import ReadOptions
from ..io.records import Record, as_rows
from ..io.schema import Schema
from ..io.tables import Row
from ..labels.spelling import Labels, true_labels
from ..text.near_copies import fingerprint, near_copy_texts
from .answers import Answers
from .augmentation import splice_texts
from .store import text_key

_MAX_HELD_OUT, _FEW_TEXTS = 2000, 1000
_ONE_SIDED_SHARE = 0.9
_ENOUGH_CHARACTERS = 4_000_000  # Past this, made-up text is not worth the teacher's time.
_ENOUGH_TEXTS, _MOST_EXTRA = 16_000, 12  # With many labels, more made-up texts did harm.


@dataclass
class StudentData:
    """The user's data for distillation, split so that the student learns from no text that it is measured on."""

    unlabelled: Data
    labelled: Iterable[Record]
    dev: list[Record]
    held_out: list[Record]
    taken: set[bytes]
    """The fingerprints of the texts that `to_train_on` skips: labelled, dev and held-out ones, and near-copies."""
    schema: Schema
    """The schema that the student is saved with."""
    made_up: Iterable[Record] = ()

    @classmethod
    def read(
        cls, options: ReadOptions, schema: Schema | None, unlabelled: object, labelled: object, dev: object
    ) -> "StudentData":
        """Read and check the user's data, and hold out some unlabelled texts. `schema` is the teacher's."""

        def labelled_rows(data: object, part: str, role: str) -> list[Record]:
            if data is None:
                return []
            part_options = options if part == "train" else replace(options, weight_column=None)
            records = Data(data, part_options, schema, labelled=True, part=part, role=role)
            part_records = list(records)
            records.finish_pass(len(part_records))
            return part_records

        known = labelled_rows(labelled, "train", "labelled")
        dev_rows = labelled_rows(dev, "dev", "dev")
        taken = {fingerprint(record.text) for record in known}
        unseen = [record for record in dev_rows if fingerprint(record.text) not in taken]
        if dev_rows and not unseen:
            raise HanError("Every row of `dev=` is also in `labelled=`. Give rows that neither model learns from.")
        if len(unseen) < len(dev_rows):
            warn(f"Left out of `dev=`, because they are also in `labelled=`: {len(dev_rows) - len(unseen):,} rows")
        taken |= {fingerprint(record.text) for record in unseen}
        if known:
            schema = known[0].source.schema
        unlabelled_options = ReadOptions(feature_column=options.feature_column) if known else options
        texts = read_unlabelled(unlabelled, unlabelled_options, schema)
        if options.weight_column:
            texts.weigh_by(options.weight_column, must=not known)
        student_data = cls(
            texts, known, unseen, [], taken, schema if schema and known else _with_labels_of(texts.schema, schema)
        )
        keys = {fingerprint(record.text) for record in student_data.to_train_on()}
        if len(keys) < 2:
            raise HanError(f"There are only {len(keys)} new texts in {texts.name}. A student needs thousands.")
        if len(keys) < _FEW_TEXTS:
            warn(
                f"There are only {len(keys):,} different unlabelled texts. A student learns only what the teacher "
                "shows it on such texts, so it will fall well short. Give several thousand."
            )
        student_data._hold_out(len(keys))
        return student_data

    def _hold_out(self, count: int) -> None:
        """Hold out some of the `count` different texts, and keep near-copies of them and of dev out of training.

        Near-copies of dev rows stay if they are half of the texts or more.
        """
        dev_count = len(self.dev)
        groups = near_copy_texts(lambda: (record.text for record in chain(self.dev, self.to_train_on())))[dev_count:]
        keys = [fingerprint(record.text) for record in self.to_train_on()]
        # No seed, so that more texts leave the same ones held out, and the made-up ones keep their answers.
        splitter = Splitter.of_texts(keys, groups, [()] * len(keys))
        parts = splitter.hold_out({"dev": min(_MAX_HELD_OUT, max(1, count // 20)) / count}, seed=None)
        # A group's number is the index of its first text, and the dev rows came first.
        is_near_dev = groups < dev_count
        is_held_out = np.array(parts) == "dev"
        self.held_out = list(
            {fingerprint(record.text): record for record in compress(self.to_train_on(), is_held_out)}.values()
        )
        self.taken.update(compress(keys, is_held_out | is_near_dev if is_near_dev.mean() < 0.5 else is_held_out))

    def to_train_on(self) -> Iterator[Record]:
        return (record for record in self.unlabelled if record.text and fingerprint(record.text) not in self.taken)

    def ask(self, answers: Answers, extra_text: float | None, is_free: bool, seed: int, *, spaced: bool) -> None:
        """Ask the teacher about the unlabelled texts, made-up texts spliced from them, and the dev rows.

        `extra_text` is the number of made-up texts for each real one.
        By default, a teacher that `is_free` to ask makes up for having few texts with more made-up ones.
        """
        lengths = [len(record.text) for record in self.to_train_on()]
        first = self.held_out if len(self.held_out) >= 20 else [*self.held_out, *islice(self.to_train_on(), 20)]
        answers.ask(lambda: first, "Asking the teacher")
        _warn_if_one_sided(cats for _, cats in answers.usable(self.held_out))  # Warn before the long step.
        answers.ask(self.to_train_on, "Asking the teacher")
        if extra_text is None:
            extra_text = float(np.clip(_ENOUGH_TEXTS / len(lengths) - 1, 1, _MOST_EXTRA)) if is_free else 1
        count = round(len(lengths) * min(extra_text, max(0, _ENOUGH_CHARACTERS / sum(lengths) - 1)))
        # Sources are chosen by digest, so that a few new texts leave most made-up ones, and their answers, unchanged.
        sources = heapq.nsmallest(50_000, (record.text for record in self.to_train_on()), key=text_key) if count else []
        if made := [
            text for text in splice_texts(sources, count, seed, spaced=spaced) if fingerprint(text) not in self.taken
        ]:
            self.made_up = Data(made, ReadOptions(), labelled=False)
        answers.ask(lambda: self.made_up, "Asking about more")
        answers.ask(lambda: self.dev, "Asking about dev")
        answers.list_unusable(chain(self.held_out, self.to_train_on()), "Skipped")

    def training_rows(self, answers: Answers) -> Iterator[Row]:
        """Yield the rows that the teacher labelled and those that the user did, but not the made-up ones."""
        yield from answers.as_rows(self.to_train_on())
        yield from as_rows(self.labelled, answers.labels)


def _warn_if_one_sided(answers: Iterable[Labels]) -> None:
    decisions = Counter(tuple(true_labels(cats)) for cats in answers)
    labels, count = max(decisions.items(), key=lambda pair: pair[1], default=((), 0))
    total = decisions.total()
    if count >= _ONE_SIDED_SHARE * total and total >= 5:
        warn(
            f"The teacher gives {' and '.join(map(repr, labels)) or 'no label'} to {count / total:.0%} of a sample of "
            "the texts, so the student will learn little of the other labels. Check that they are the right texts."
        )


def _with_labels_of(schema: Schema, teacher_schema: Schema | None) -> Schema:
    """Return the teacher's schema, if any, with the text columns of `schema`.

    Later rows will be labelled as the teacher's were.
    """
    return teacher_schema._replace(text=schema.text) if teacher_schema else schema
