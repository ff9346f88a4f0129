"""A user's files to train, dev and test DocBins, in bounded memory.

The first pass checks every row and sets its text aside on disk. The second tokenises each part.
"""

import pickle
import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from spacy.language import Language
from tqdm import tqdm

from ..errors import HanError
from ..files import remove, replacing
from ..progress import progress_bar
from .docbins import GIVEN, Writer
from .labels import common_spellings, sort_labels
from .records import Source, make_doc
from .splits import fingerprint, split
from .summary import Item, Summary
from .tables import ReadOptions
from .tokenizer import tokenizer_name

Part = Path | float
"""A file of its own, or a share of the input."""

# A part past the first size becomes a folder of shards of the second.
_MOST_TOKENS_IN_ONE_FILE = 8_000_000
_TOKENS_IN_A_SHARD = 500_000
_TOKENS_WORTH_OF_OVERHEAD = 30
_MOST_LABELS = 5000


def convert(
    nlp: Language,
    path: Path,
    out: Path,
    options: ReadOptions,
    *,
    dev: Part | None = None,
    test: Part | None = None,
    multi_label: bool = False,
    seed: int = 0,
    before_writing: Callable[[], None] = lambda: None,
) -> Summary:
    """A part that is None comes from the input's own folder of that name, or else is a tenth of the input.

    `before_writing` runs once the input is known to be good.
    """
    parts = {"dev": dev, "test": test}
    files = [(path, None), *((part, name) for name, part in parts.items() if isinstance(part, Path))]
    targets = {name: out / f"{name}.spacy" for name in ("train", *parts)}
    for file, _ in files:
        if file.resolve() in {out.resolve(), *(target.resolve() for target in targets.values())} and (
            file.suffix == ".spacy" or any(file.glob("*.spacy"))
        ):
            raise HanError(f"Writing to {out} would replace the input {file}. Choose another folder.")
    summary = Summary()
    sources = [(Source(file, options, labelled=True), name) for file, name in files]
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=out) as spool:
        items = [item for source, name in sources for item in _read(source, name, spool, summary)]
        items = _assign_parts(items, path, parts, seed, summary, multi_label or bool(options.label_separator))
        summary.check_script(str(nlp.lang), [_load(spool, item)[0] for item in items[:: len(items) // 200 + 1]])
        before_writing()
        with progress_bar("Tokenising", "docs", total=len(items)) as progress:
            for name, target in targets.items():
                if chosen := [item for item in items if item.part == name]:
                    with replacing(target, folder=True) as draft:
                        _write(nlp, chosen, spool, draft, summary, seed, progress)
                else:
                    remove(target)  # One from an earlier split would overlap the new training set.
    summary.describe(items)
    return summary


def _read(source: Source, part: str | None, spool: IO[bytes], summary: Summary) -> list[Item]:
    items = []
    for row, text, labels, complete in progress_bar("Reading", "rows", source):
        if part and row.split not in (None, part):
            continue
        own = part or (None if row.split == "train" else row.split)
        items.append(Item(source.path, row.place, spool.tell(), len(text), fingerprint(text), labels, complete, own))
        pickle.dump((text, row.tokens), spool)
    for item in items:
        item.complete |= source.blanks_are_false
    text, labels = (", ".join(map(repr, names)) for names in source.columns)
    summary.lines += [f"Read {len(items):,} rows from {source.path}: text from {text}, labels from {labels}"]
    summary.warnings += source.notes()
    if not items:
        raise HanError(" ".join([f"{source.path} has no row with both a text and a label.", *source.notes()]))
    return items


def _load(spool: IO[bytes], item: Item) -> tuple:
    spool.seek(item.offset)
    return pickle.load(spool)  # Our own nameless file, written a moment ago.


def _assign_parts(
    items: list[Item], path: Path, parts: dict[str, Part | None], seed: int, summary: Summary, multi_label: bool
) -> list[Item]:
    for name, part in parts.items():
        if part is not None:  # The user's choice overrides the folder's own part.
            items = [item for item in items if item.part != name or item.path == part]
    own = {item.part for item in items}
    shares = {name: 0.1 if part is None else part for name, part in parts.items() if name not in own}
    wanted = {name: share for name, share in shares.items() if isinstance(share, float | int) and share}
    if sum(wanted.values()) >= 1:
        raise HanError("The shares of --dev and --test leave nothing to train on. Keep their sum below 1.")

    spellings = common_spellings(Counter(label for item in items for label in item.labels))
    shared: dict[tuple, dict[str, float]] = {}
    for item in items:
        merged = {spellings[label]: value for label, value in sorted(item.labels.items(), key=lambda pair: pair[1])}
        item.labels = shared.setdefault(tuple(merged.items()), merged)
    summary.labels = sort_labels(spellings.values())
    summary.multi_label = multi_label or any(sum(labels.values()) != 1 for labels in shared.values())
    if len(summary.labels) < (1 if summary.multi_label else 2):
        raise HanError(f"{path} has only the labels {summary.labels}. A classifier needs two: check --label-column.")
    if len(summary.labels) > min(_MOST_LABELS, max(50, 0.9 * len(items))):
        raise HanError(
            f"{path} has {len(summary.labels):,} different labels in {len(items):,} rows, such as "
            f"{summary.labels[0][:40]!r}. Check --label-column and --label-separator; the limit is {_MOST_LABELS:,}."
        )

    rest = [item for item in items if item.part is None]
    if not rest:
        raise HanError(f"{path} has nothing to train on: it holds only dev or test data.")
    for item, name in zip(rest, split([i.fingerprint for i in rest], [i.true for i in rest], wanted, seed)):
        item.part = name
    for name in wanted.keys() - {item.part for item in rest}:
        raise HanError(f"{path} has too few different texts for a {name} set. Add rows, raise --{name} or make it 0.")
    return items


def _write(
    nlp: Language, items: list[Item], spool: IO[bytes], target: Path, summary: Summary, seed: int, progress: tqdm
) -> None:
    characters_a_token = 1 if nlp.lang == "zh" else 5
    size = sum(item.characters / characters_a_token + _TOKENS_WORTH_OF_OVERHEAD for item in items)
    shards = 1 if size <= _MOST_TOKENS_IN_ONE_FILE else min(len(items), int(size // _TOKENS_IN_A_SHARD))
    if shards > 1:
        target.mkdir()
        random.Random(seed).shuffle(items)  # So that any few shards mix the labels, however the file is sorted.
    name, none = tokenizer_name(nlp), dict.fromkeys(summary.labels, 0.0)
    for shard in range(shards):
        writer = Writer()
        for item in items[shard::shards]:
            text, tokens = _load(spool, item)
            doc = make_doc(nlp, text, tokens)
            if item.complete or not summary.multi_label:
                doc.cats = none | item.labels
            else:
                doc.cats = {label: item.labels[label] for label in summary.labels if label in item.labels}
            writer.append(doc, GIVEN if tokens else name)
            item.tokens = len(doc)
            progress.update()
        writer.save(target if shards == 1 else target / f"{shard:05}.spacy", nlp.vocab)
