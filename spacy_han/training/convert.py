"""Labelled data to train, dev and test DocBins, in bounded memory.

`Converter.read` checks every row and sets its text aside on disk. `write` then tokenises each part.
"""

import math
import os
import pickle
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from spacy.language import Language
from tqdm import tqdm

from .._util.files import check_replaceable, naming_failure, remove, replacing
from .._util.progress import progress_bar
from ..decisions.held_out import fingerprint, shared_fingerprints, split
from ..errors import HanError, log
from ..io.data import Data, find_files
from ..io.docbins import GIVEN, Writer, holds_docbins, is_converted
from ..io.options import ReadOptions
from ..io.records import Source, make_doc
from ..io.tables import locate
from ..labels.rules import NO_RULES, Rules
from ..labels.space import LabelSpace
from ..labels.spelling import (
    Labels,
    common_spellings,
    is_distribution,
    label_key,
    merge_labels,
    sort_labels,
    true_labels,
)
from ..text.near_copies import near_copy_texts
from ..text.tokenizer import tokenizer_name
from .corpus_checks import check_labels, check_script
from .corpus_summary import Item, describe

DEFAULT_SHARE = 0.1
OUTSIDE = "out-of-scope"
"""The part of the held-out rows that belong to no label."""
# A part past the first size becomes a folder of shards of the second.
_MAX_TOKENS_PER_FILE = 8_000_000
_TOKENS_PER_SHARD = 500_000
_DOC_OVERHEAD_IN_TOKENS = 30
_MAX_LABELS = 5000
_MAX_DENSE_CATS = 20_000_000  # Labels times rows. Each takes over 100 bytes in a loaded DocBin.


@contextmanager
def open_converter(out: Path, options: ReadOptions, seed: int, rules: Rules = NO_RULES) -> Iterator["Converter"]:
    """The texts wait on the disk that `out` will be on, because the system's temporary folder may be in memory."""
    nearest = next(folder for folder in (out, *out.resolve().parents) if folder.is_dir())
    with naming_failure(out), TemporaryFile(dir=nearest) as spool:
        yield Converter(out, options, seed, rules, spool)


class Converter:
    def __init__(self, out: Path, options: ReadOptions, seed: int, rules: Rules, spool: IO[bytes]) -> None:
        self.out, self.options, self.seed, self.rules, self._spool = out, options, seed, rules, spool
        self.reading = options.keywords()
        """For the model to remember."""
        self.items: list[Item] = []
        self.labels: list[str] = []
        self.multi_label = bool(options.label_separator)
        self._name, self._parts = "", ["train"]
        self._shares: dict[str, Any] = {}
        self._made_up: list[Item] = []
        self._counts: Counter[str] = Counter()
        self._spellings: dict[str, str] = {}

    def read(self, data: Any, parts: dict[str, Any], *, multi_label: bool, known_labels: Sequence[str] = ()) -> None:
        """Each of `parts`, "dev" and "test", is data of its own, a share of `data`, or None.

        `known_labels` are a trained model's. They count as labels of the corpus, under their own spellings.
        """
        self._parts += parts
        self.multi_label |= multi_label
        self._shares = {name: part for name, part in parts.items() if part is None or isinstance(part, Real)}
        own_data = {name: part for name, part in parts.items() if name not in self._shares}
        for name, share in self._shares.items():
            if not 0 <= (share or 0) < 1:
                raise HanError(f"`{name}={share:g}` is not a share. Give data, or a number from 0 to below 1.")
        self._protect([data, *own_data.values()])
        options = replace(self.options, multi_label=self.multi_label, level_separator=self.rules.level_separator)
        main = Data(data, options, labelled=True)
        # The user's choice of a part overrides the folder's own.
        self.items = [item for item in self._read(main) if item.part is None or parts.get(item.part) is None]
        for name, part in own_data.items():
            self.items += self._read(Data(part, options, labelled=True, part=name, role=name))
        self._name = main.name
        if not self.multi_label:
            self.rules = self.rules.over(Rules(level_separator=main.sources[0].schema.level_separator))
        self._settle_labels(main.name, known_labels)
        check_labels(self.items, lambda item: self._load(item)[0], self._written())

    def _written(self) -> dict[str, set[str]]:
        """For each label, the ways in which the data writes it."""
        written: dict[str, set[str]] = defaultdict(set)
        for source in {item.source for item in self.items}:
            for label, forms in source.labels.written.items():
                written[self._spellings.get(label, label)] |= forms
        return written

    def check_targets(self) -> None:
        """Someone else's DocBins must not be replaced unasked."""
        for part in self._parts:
            check_replaceable(self.path_of(part), is_converted, folder=True)

    def _protect(self, inputs: Iterable[Any]) -> None:
        targets = {path.resolve() for path in (self.out, *map(self.path_of, self._parts))}
        for path in (path for data in inputs for path in find_files(data, labelled=True)):
            if path.resolve() in targets and holds_docbins(path):
                raise HanError(f"Writing to {self.out} would replace the input {path}. Choose another folder.")

    def path_of(self, part: str) -> Path:
        return self.out / f"{part}.spacy"

    def _read(self, data: Data) -> list[Item]:
        items = []
        for source, _, row, text, labels, is_complete in progress_bar("Reading", "rows", data):
            part = data.part or (None if row.part == "train" else row.part)
            true = tuple(map(sys.intern, true_labels(labels)))
            items.append(Item(source, row.place, self._spool.tell(), len(text), fingerprint(text), true, part))
            pickle.dump((tidy(text), row.tokens, labels, is_complete), self._spool)
            self._counts.update(labels.keys())
            self.multi_label = self.multi_label or not is_distribution(merge_labels(labels, label_key))
        for source, count in Counter(item.source for item in items).items():
            log.info(f"Read {count:,} rows from {source.name}: {source.schema}")
        data.finish_pass(len(items))
        return items

    def _load(self, item: Item) -> tuple:
        self._spool.seek(item.offset)
        return pickle.load(self._spool)  # Our own nameless file, written a moment ago.

    def _settle_labels(self, name: str, known: Sequence[str]) -> None:
        path = self.rules.path
        own = {path(label): label for label in known}
        self._spellings = {
            label: own.get(path(label), to) for label, to in common_spellings(self._counts, path).items()
        }
        self._spellings |= {label: label for label in known}
        self.labels = self.rules.classes(sort_labels(self._spellings.values()))
        self.rules.check(self.labels, not self.multi_label)
        for item in self.items:
            item.true = tuple(sorted({self._spellings[label] for label in item.true}))
            if len(item.true) > 1 and self.is_outside(item):
                raise HanError(
                    f"{locate(item.source.name, item.place)} is out of scope, but has a label too. Keep one."
                )
        if len(self.labels) < (1 if self.multi_label else 2):
            raise HanError(
                f"The only labels in {name} are {self.labels}. A classifier needs two: check `label_column=`."
            )
        if len(self.labels) > _MAX_LABELS:
            raise HanError(
                f"There are {len(self.labels):,} different labels in the {len(self.items):,} rows of {name}, such as "
                f"{self.labels[0][:40]!r}. Check `label_column=` and `label_separator=`; the limit is {_MAX_LABELS:,}."
            )

    def is_outside(self, item: Item) -> bool:
        return self.rules.out_of_scope is not None and any(map(self.rules.is_out_of_scope, item.true))

    def hold_out_nothing(self) -> None:
        self._shares = dict.fromkeys(self._shares, 0)
        self.items = [item for item in self.items if item.part is None]

    def split(self, default_share: float = DEFAULT_SHARE, *, compare: bool = True) -> None:
        """A part that was None comes from the data's own part of that name, or else gets `default_share`.

        Near-copies stay together. With `compare`, those between given parts are found too.
        """
        name, present = self._name, {item.part for item in self.items}
        shares = {part: default_share if share is None else share for part, share in self._shares.items()}
        shares = {part: share for part, share in shares.items() if share and part not in present}
        if sum(shares.values()) >= 1:
            raise HanError("The shares of `dev=` and `test=` leave nothing to train on. Keep their sum below 1.")
        rest = [item for item in self.items if item.part is None]
        if not rest:
            raise HanError(f"There is nothing to train on in {name}: it holds only dev or test data.")
        keys = [item.fingerprint for item in rest]
        if shares or compare and len(rest) < len(self.items):
            groups = near_copy_texts(lambda: (self._load(item)[0] for item in self.items))
            for item, group in zip(self.items, groups.tolist()):
                item.group = group
            keys = shared_fingerprints(keys, np.array([item.group for item in rest]))
        for item, part in zip(rest, split(keys, [item.true for item in rest], shares, self.seed)):
            item.part = part
        for part in shares.keys() - {item.part for item in rest}:
            raise HanError(
                f"There are too few different texts in {name} for a {part} set. Add rows, raise `{part}=` or make it 0."
            )
        if outside := list(filter(self.is_outside, self.items)):
            self._set_aside(outside)

    def _set_aside(self, outside: list[Item]) -> None:
        """They teach nothing. As many are held out as keep their share of the traffic."""
        self.items = [item for item in self.items if not self.is_outside(item)]
        sizes = Counter(item.part for item in self.items)
        count = math.ceil(len(outside) * min(1, sizes["dev"] / max(1, sizes["train"]) or 1))
        held = [item for item in outside if item.part == "dev"] or random.Random(self.seed).sample(outside, count)
        self._parts.append(OUTSIDE)
        self._made_up += [replace(item, part=OUTSIDE) for item in held]
        log.info(
            f"{len(outside):,} rows are out of scope. They are no class, and {len(held):,} help to set the threshold."
        )

    def sample_texts(self, count: int) -> list[str]:
        return [self._load(item)[0] for item in self.items[:: len(self.items) // count + 1]]

    def add_training_rows(self, rows: Iterable[tuple[str, Labels]]) -> None:
        """Rows of our own making, which the summary leaves out. A label that they do not name is false."""
        for text, labels in rows:
            offset = self._spool.seek(0, os.SEEK_END)
            self._made_up.append(Item(self.items[0].source, None, offset, len(text), b"", (), "train"))
            pickle.dump((text, None, labels, True), self._spool)

    def write(self, nlp: Language) -> None:
        check_script(str(nlp.lang), self.sample_texts(200))
        with progress_bar("Tokenising", "docs", total=len(self.items + self._made_up)) as progress:
            for part in self._parts:
                if items := [item for item in self.items + self._made_up if item.part == part]:
                    with replacing(self.path_of(part), folder=True) as draft:
                        self._write_part(nlp, items, draft, progress)
                else:
                    remove(self.path_of(part))  # One from an earlier split would overlap the new training set.
        named = {self._spellings[label] for label in self._counts}
        describe(self.items, [label for label in self.labels if label in named], self.multi_label)

    def _write_part(self, nlp: Language, items: list[Item], target: Path, progress: tqdm) -> None:
        characters_per_token = 1 if nlp.lang == "zh" else 5
        size = sum(item.characters / characters_per_token + _DOC_OVERHEAD_IN_TOKENS for item in items)
        shards = 1 if size <= _MAX_TOKENS_PER_FILE else min(len(items), int(size // _TOKENS_PER_SHARD))
        if shards > 1:
            target.mkdir()
            random.Random(self.seed).shuffle(items)  # So that any few shards mix the labels of a sorted file.
        tokenizer, sparse = tokenizer_name(nlp), len(self.labels) * len(self.items) > _MAX_DENSE_CATS
        for shard in range(shards):
            writer = Writer(self.reading, self.labels if sparse else None)
            for item in items[shard::shards]:
                text, tokens, labels, is_complete = self._load(item)
                doc = make_doc(nlp, text, tokens)
                doc.cats = {item.true[0]: 1.0} if item.part == OUTSIDE else self._cats(labels, is_complete, item.source)
                writer.append(doc, GIVEN if tokens else tokenizer)
                item.tokens = len(doc)
                progress.update()
            writer.save(target if shards == 1 else target / f"{shard:05}.spacy", nlp.vocab)

    @cached_property
    def _space(self) -> LabelSpace:
        return LabelSpace(tuple(self.labels), not self.multi_label, self.rules)

    def _cats(self, labels: dict[str, float], is_complete: bool, source: Source) -> dict[str, float]:
        shares = self._space.to_leaves(merge_labels(labels, self._spellings.__getitem__))
        labels = {label: value for label, value in shares.items() if not self.rules.is_out_of_scope(label)}
        total = 1.0 if self.multi_label else sum(labels.values())  # Rounded probabilities miss 1 by a little.
        complete = is_complete or not source.has_zeros or not self.multi_label
        named = {label: value / total for label, value in labels.items()}
        return dict.fromkeys(self.labels, 0.0) | named if complete else {k: named[k] for k in self.labels if k in named}


def tidy(text: str) -> str:
    """A file that Windows or a web form has touched makes the same corpus as a clean one."""
    return text.strip().replace("\r\n", "\n").replace("\xa0", " ")
