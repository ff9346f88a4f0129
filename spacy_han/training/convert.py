"""A split corpus as DocBins, one for each part."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from spacy.language import Language

from .._util.progress import progress_bar
from ..errors import log
from ..io.docbins import GIVEN, Writer
from ..io.outputs import Outputs
from ..io.records import make_doc
from ..text.tokenizer import tokenizer_name
from .corpus import Corpus, Item
from .split import Split

# A part past the first size becomes a folder of shards of the second.
_MAX_TOKENS_PER_FILE = 8_000_000
_TOKENS_PER_SHARD = 500_000
_DOC_OVERHEAD_IN_TOKENS = 30
_MAX_DENSE_CATS = 20_000_000  # Labels times rows. Each takes over 100 bytes in a loaded DocBin.


def write_docbins(
    corpus: Corpus, split: Split, nlp: Language, paths: Mapping[str, Path], outputs: Outputs, seed: int
) -> None:
    """`paths` has each part's, already claimed."""
    rows: dict[str | None, list[tuple[Item, int | None]]] = defaultdict(list)
    for item, part, group in zip(corpus.items, split.parts, split.groups.tolist()):
        rows[part].append((item, group))
    rows["train"] += [(item, None) for item in corpus.made_up]
    lengths = []
    with progress_bar("Tokenising", "docs", total=sum(len(rows[part]) for part in paths)) as bar:
        for part, path in paths.items():
            if not rows[part]:
                outputs.remove(path)  # One from an earlier split would overlap the new training set.
                continue
            with outputs.writing(path, folder=True) as draft:
                for length in _write_part(corpus, rows[part], nlp, draft, seed):
                    lengths.append(length)
                    bar.update()
    log.info(
        f"Tokens a document: shortest {min(lengths):,}, median {int(np.median(lengths)):,}, "
        f"95% within {int(np.percentile(lengths, 95)):,}, longest {max(lengths):,}"
    )


def _write_part(
    corpus: Corpus, rows: list[tuple[Item, int | None]], nlp: Language, target: Path, seed: int
) -> Iterator[int]:
    """Yields each Doc's length."""
    characters_per_token = 1 if nlp.lang == "zh" else 5
    size = sum(item.characters / characters_per_token + _DOC_OVERHEAD_IN_TOKENS for item, _ in rows)
    shards = 1 if size <= _MAX_TOKENS_PER_FILE else min(len(rows), int(size // _TOKENS_PER_SHARD))
    if shards > 1:
        target.mkdir()
        random.Random(seed).shuffle(rows)  # So that any few shards mix the labels of a sorted file.
    tokenizer = tokenizer_name(nlp)
    is_sparse = len(corpus.labels) * len(corpus.items) > _MAX_DENSE_CATS
    for shard in range(shards):
        writer = Writer(corpus.schema._asdict(), corpus.labels if is_sparse else None)
        for item, group in rows[shard::shards]:
            content = corpus.load(item)
            doc = make_doc(nlp, content.text, content.tokens, content.columns)
            doc.cats = corpus.cats(item, content)
            flags = {"group": group, "fingerprint": item.fingerprint} | (
                {"weight": item.weight} if item.weight != 1 else {}
            )
            writer.append(doc, {"tokenizer": GIVEN if content.tokens else tokenizer, **flags})
            yield len(doc)
        writer.save(target if shards == 1 else target / f"{shard:05}.spacy", nlp.vocab)
