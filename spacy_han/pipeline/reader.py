"""The training reader. Unlike `spacy.Corpus.v1` it keeps given tokens, sentences and soft labels, and streams."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from spacy.attrs import ORTH
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from ..errors import HanError
from ..io.docbins import GIVEN, Entry, docbin_files, read_entries
from ..io.records import make_doc
from ..io.tables import given_tokens, locate, too_long
from ..text.near_copies import fingerprint, near_copies
from ..text.tokenizer import tokenizer_name
from ..text.tokens import Tokens
from .stock_pipe import SoftLabel, set_row_weight

AnyCorpus = Callable[[Language], Iterable[Example]]

# Shuffling holds about this many tokens, or one file if that is larger.
_SHUFFLED_TOKENS = 4_000_000
# In a sample, this many labels take about the memory of one token.
_LABELS_PER_TOKEN = 6


class LabelledDoc(NamedTuple):
    doc: Doc
    """The Doc that the model reads."""
    cats: dict[str, float]
    group: int | None = None
    """The row's group, if its DocBin has groups."""
    weight: float = 1.0
    emphasis: float = 1.0
    """The extra weight that we give a recent row, which no report counts."""


class Survey(NamedTuple):
    labels: list[str]
    lengths: list[int]


class DocBinCorpus:
    def __init__(self, path: Path | None, shuffle: bool = False, limit: int = 0, part: str | None = None) -> None:
        self.path = path
        self.shuffle = shuffle
        self.limit = limit
        self.part = part
        self._examples: tuple[Language, str, list[Example]] | None = None
        self._only_file: tuple[Language, list[Entry]] | None = None

    @cached_property
    def files(self) -> list[Path]:
        if self.path is None:
            raise HanError("The config names no corpus. Set paths.train and paths.dev.")
        return list(docbin_files(Path(self.path), self.part))

    def __call__(self, nlp: Language) -> Iterator[Example]:
        """Yield one pass of examples.

        spaCy reads the training set four times before its first step, and the dev set at each evaluation. So the
        examples of one whole pass are kept, unless there is no limit and they are in several files or have very many
        labels.
        """
        tokenizer = tokenizer_name(nlp)
        if self._examples and self._examples[:2] == (nlp, tokenizer):
            kept = self._examples[2]
            yield from random.sample(kept, len(kept)) if self.shuffle else kept
            return
        kept = []
        keep = self.limit or len(self.files) == 1
        for entry in self.entries(nlp, random.getrandbits(32) if self.shuffle else None):
            example = make_example(nlp, entry, tokenizer)
            if keep := keep and (self.limit or not entry.has_many_labels):
                kept.append(example)
            yield example
        self._examples = (nlp, tokenizer, kept) if keep else None

    def inputs(self, nlp: Language, seed: int | None) -> Iterator[LabelledDoc]:
        tokenizer = tokenizer_name(nlp)
        for entry in self.entries(nlp, seed):
            doc = _make_input(nlp, entry, entry.doc(nlp.vocab), tokenizer)
            yield LabelledDoc(doc, entry.cats, entry.group, entry.weight, entry.emphasis)

    def entries(self, nlp: Language, seed: int | str | None, files: list[Path] | None = None) -> Iterator[Entry]:
        """Return one pass over the non-empty documents: in file order, or shuffled by `seed`."""
        return islice(self._stream(nlp, seed, list(files or self.files)), self.limit or None)

    def _stream(self, nlp: Language, seed: int | str | None, files: list[Path]) -> Iterator[Entry]:
        if seed is None:
            yield from (entry for file in files for entry in self._read(nlp, file))
            return
        rng = random.Random(seed)
        rng.shuffle(files)
        while files:
            pool: list[Entry] = []
            while files and sum(map(len, pool)) < _SHUFFLED_TOKENS:
                pool += self._read(nlp, files.pop())
            rng.shuffle(pool)
            yield from pool

    def _read(self, nlp: Language, file: Path) -> list[Entry]:
        if self._only_file and self._only_file[0] is nlp:
            return self._only_file[1]
        entries = [entry for entry in read_entries(file, nlp.vocab) if len(entry)]
        if len(self.files) == 1:
            self._only_file = nlp, entries
        return entries


class Subset(DocBinCorpus):
    """A corpus made of some entries of another, held in memory."""

    def __init__(self, entries: list[Entry]) -> None:
        super().__init__(None)
        self.files = [Path()]
        self._entries = entries

    def _read(self, nlp: Language, file: Path) -> list[Entry]:
        return self._entries


def _make_input(nlp: Language, entry: Entry, doc: Doc, tokenizer: str) -> Doc:
    """Return the Doc that the model reads.

    It keeps the stored tokens if the user gave them or the same tokenizer made them, and is otherwise made again.
    """
    if entry.tokenizer not in (GIVEN, tokenizer):
        text = doc.text
        tokens = given_tokens(doc)
        if tokens is None and len(text) > nlp.max_length:
            raise HanError(f"{locate(entry.path, entry.index + 1)}: {too_long(text, nlp.max_length)}.")
        doc = make_doc(nlp, text, tokens, entry.columns)
    entry.cache.attach(doc)
    return doc


def make_example(nlp: Language, entry: Entry, tokenizer: str, cats_only: bool = False) -> Example:
    """Return an entry as an `Example`.

    Both sides are one Doc where they can be, which halves the memory. spaCy copies it before any change. An `Example`
    reads the text of every token on both sides, so with `cats_only` the reference has no tokens.
    """
    reference = entry.doc(nlp.vocab)
    doc = _make_input(nlp, entry, reference, tokenizer)
    set_row_weight(doc, entry.weight * entry.emphasis)
    if cats_only:
        reference = Doc(nlp.vocab)
    cats = entry.cats
    reference.cats = cats | {
        label: SoftLabel(value) for label, value in compress(cats.items(), cats.values()) if 0 < value < 1
    }
    return Example(doc, reference)


def survey(nlp: Language, corpus: AnyCorpus) -> Survey:
    """Return every label and every document's length, from any reader. Our own reader builds no Doc for this."""
    documents: Iterable[tuple[int, dict[str, float]]]
    if isinstance(corpus, DocBinCorpus):
        documents = ((len(entry), entry.cats) for entry in corpus.entries(nlp, None))
    else:
        documents = ((len(example), example.reference.cats) for example in corpus(nlp))
    labels: dict[str, float] = {}
    lengths = []
    for length, cats in documents:
        labels.update(cats)
        lengths.append(length)
    return Survey(list(labels), lengths)


def real_rows(nlp: Language, corpus: AnyCorpus) -> Iterator[tuple[bytes, dict[str, float]]]:
    """Yield the fingerprint and the cats of each document, except the rows that we made up."""
    if not isinstance(corpus, DocBinCorpus):
        yield from ((fingerprint(example.text), example.reference.cats) for example in corpus(nlp))
        return
    for entry in corpus.entries(nlp, None):
        if entry.fingerprint != b"":  # It is empty for a made-up row, and None if the DocBin stores none.
            yield entry.fingerprint or fingerprint(entry.doc(nlp.vocab).text), entry.cats


def group_fingerprints(nlp: Language, corpus: AnyCorpus) -> list[bytes]:
    """Return the digest of each document's cell in the column of groups, for those that have one."""
    entries = corpus.entries(nlp, None) if isinstance(corpus, DocBinCorpus) else ()
    return [entry.group_fingerprint for entry in entries if entry.group_fingerprint]


def holds_any(nlp: Language, corpus: AnyCorpus, docs: Iterable[Doc]) -> bool:
    """Return whether any of these reference Docs is in the corpus, with the same cats."""

    def key(orths: np.ndarray, cats: dict[str, float]) -> tuple:
        return orths.tobytes(), *((label, float(value)) for label, value in cats.items())

    wanted = {key(doc.to_array(ORTH), doc.cats) for doc in docs}
    if isinstance(corpus, DocBinCorpus):
        return any(key(entry.orths, entry.cats) in wanted for entry in corpus.entries(nlp, None))
    return any(key(example.reference.to_array(ORTH), example.reference.cats) in wanted for example in corpus(nlp))


def sample_docs(nlp: Language, corpus: AnyCorpus, tokens: int) -> Iterator[LabelledDoc]:
    """Yield documents from any reader, up to about `tokens` tokens. Our own reader draws them at random."""
    if isinstance(corpus, DocBinCorpus):
        rows = corpus.inputs(nlp, seed=0)
    else:
        rows = (LabelledDoc(example.predicted, example.reference.cats) for example in corpus(nlp) if len(example))
    for row in rows:
        yield row
        tokens -= max(len(row.doc), len(row.cats) // _LABELS_PER_TOKEN)
        if tokens <= 0:
            return


def find_groups(stored: Sequence[int | None], batches: Callable[[], Iterable[Tokens]]) -> np.ndarray:
    """Return each document's group, as the index of the group's first document.

    The groups are the `stored` ones, or groups of near-copies if none is stored.
    """
    if stored and all(group is None for group in stored):
        return near_copies(batches)
    numbers = [-1 - i if group is None else group for i, group in enumerate(stored)]  # A made-up row stands alone.
    _, firsts, groups = np.unique(np.array(numbers), return_index=True, return_inverse=True)
    return firsts[groups]


def create_corpus_v1(path: Path | None, shuffle: bool = False, limit: int = 0) -> DocBinCorpus:
    """Create a reader of DocBins for training.

    path: A DocBin, or a folder of them.
    shuffle: Whether each pass has a new random order.
    limit: The most documents in a pass, or 0 for all.
    """
    return DocBinCorpus(path, shuffle, limit)
