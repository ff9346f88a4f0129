"""A fast writer of DocBins, and a reader that builds no Doc until it is needed.

Our DocBins are in spaCy's format, with flags that spaCy ignores. Each Doc has `spacy_han`, the format number, and
`tokenizer`, which names what made the tokens. It can have `group`, a number for the Docs that are held out together,
a `weight`, and its text's `fingerprint`, which is empty for a made-up text.
The first Doc's flags also have the `schema` that its file was read by.

Format 2 is for very many labels. The first Doc's flags list them as `labels`, and a Doc with the flag `sparse`
leaves out those that are 0.
"""

from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import srsly
from spacy.attrs import NORM, SENT_START, SPACY
from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

from .. import migrations
from ..errors import HanError
from ..labels.spelling import is_distribution
from ..text.feature_cache import FeatureCache
from .cells import USER_DATA_KEY
from .tables import PART_NAMES, in_part
from .text_files import open_binary, suffix

FORMAT = 2
GIVEN = "given"
"""The tokenizer's name for tokens that came with the file."""


class Writer(DocBin):
    """A DocBin that keeps only tokens, sentences, cats, spans and user data.

    `DocBin.add` reads nine strings from every token, and is slower than tokenising.
    """

    def __init__(self, schema: dict[str, Any], labels: list[str] | None = None) -> None:
        """Start an empty DocBin, in format 2 if `labels` are given."""
        super().__init__(attrs=[NORM, SENT_START])  # type: ignore[list-item]
        self.schema = schema
        self.labels = labels
        self._packer = srsly.msgpack.Packer(use_bin_type=True)

    def append(self, doc: Doc, extra_flags: dict[str, Any]) -> None:
        table = doc.to_array([*self.attrs, SPACY])
        self.tokens.append(table[:, :-1].copy())
        self.spaces.append(table[:, -1:].astype(bool))
        flags = {"has_unknown_spaces": False, "spacy_han": 2 if self.labels else 1, **extra_flags}
        cats = doc.cats
        if self.labels and len(cats) == len(self.labels):
            flags["sparse"] = True
            cats = dict(compress(cats.items(), cats.values()))
        self.cats.append(cats)
        self.span_groups.append(doc.spans.to_bytes())
        self.flags.append(flags)
        if doc.user_data:
            # The list goes by each Doc's position, so the earlier Docs that had no user data get None.
            self.user_data += [None] * (len(self.flags) - 1 - len(self.user_data))
            self.user_data.append(self._packer.pack(doc.user_data))
            self.store_user_data = True

    def save(self, path: Path, vocab: Vocab) -> None:
        # A DocBin's first column is always ORTH. It and NORM hold the hashes of strings.
        columns = [0, self.attrs.index(NORM)]
        keys = np.unique(np.concatenate([table[:, columns] for table in self.tokens]))
        self.strings = {vocab.strings[key] for key in keys.tolist()}
        self.flags[0] |= {"schema": self.schema} | ({"labels": self.labels} if self.labels else {})
        self.to_disk(path)


def holds_docbins(path: Path) -> bool:
    return suffix(path) == ".spacy" or path.is_dir() and any(path.glob("*.spacy"))


def docbin_files(path: Path, part: str | None = None) -> dict[Path, str | None]:
    """Return the DocBin files that serve as `part`, each with the part that its name gives, as in corpus/dev.spacy."""
    files = sorted(file for file in path.rglob("*.spacy") if file.is_file()) if path.is_dir() else [path]
    if not path.exists() or not files:
        raise HanError(f"There is no DocBin at {path}. Correct the path, or make one with `spacy han convert`.")
    parts = {file: PART_NAMES.get(Path(*file.relative_to(path).parts[:1]).stem) for file in files}
    if chosen := {file: file_part for file, file_part in parts.items() if in_part(file_part, part)}:
        return chosen
    raise HanError(f"{path} has no {part} part. Give one of its files, such as {files[0]}.")


def load_docbin(path: Path) -> DocBin:
    try:
        with open_binary(path) as file:
            docbin = DocBin(store_user_data=True).from_bytes(file.read())
    except (ValueError, KeyError) as error:
        raise HanError(f"{path} is cut short or is not a DocBin. Make it again with `spacy han convert`.") from error
    if any(flags.get("spacy_han", 0) > FORMAT for flags in docbin.flags[:1]):
        raise HanError(f"{path} was written by a newer spacy-han. Upgrade it.")
    for flags in docbin.flags[:1]:
        migrations.upgrade_docbin(flags)
        # `Entry.cats` takes from this the labels that a sparse Doc leaves out.
        flags["zeros"] = dict.fromkeys(flags.get("labels", ()), 0.0)
    return docbin


def is_multi_label(path: Path) -> bool:
    """Return whether any Doc under `path` has cats that do not add up to 1."""
    return any(not is_distribution(cats) for file in docbin_files(path) for cats in load_docbin(file).cats)


class Entry:
    """One document of a DocBin, in a tenth of a Doc's memory."""

    __slots__ = ("docbin", "index", "cache", "path")

    def __init__(self, docbin: DocBin, index: int, path: Path) -> None:
        self.docbin = docbin
        self.index = index
        self.path = path
        self.cache = FeatureCache()

    def __len__(self) -> int:
        return len(self.docbin.tokens[self.index])

    @property
    def orths(self) -> np.ndarray:
        return self.docbin.tokens[self.index][:, 0]

    @property
    def cats(self) -> dict[str, Any]:
        cats = self.docbin.cats[self.index]
        flags = self.docbin.flags
        return flags[0]["zeros"] | cats if flags[self.index].get("sparse") else cats

    @property
    def has_many_labels(self) -> bool:
        return "labels" in self.docbin.flags[0]

    @property
    def tokenizer(self) -> str | None:
        return self.docbin.flags[self.index].get("tokenizer")

    @property
    def group(self) -> int | None:
        return self.docbin.flags[self.index].get("group")

    @property
    def weight(self) -> float:
        return self.docbin.flags[self.index].get("weight", 1.0)

    @property
    def emphasis(self) -> float:
        """Return our own weight for a recent row, which no report counts."""
        return self.docbin.flags[self.index].get("emphasis", 1.0)

    @property
    def group_fingerprint(self) -> bytes | None:
        """Return the digest of the document's cell in the group column, which is the same in every file."""
        return self.docbin.flags[self.index].get("group_fingerprint")

    @property
    def columns(self) -> dict[str, Any] | None:
        """Return the document's `doc._.columns`, or None if it has none."""
        stored = self.docbin.user_data[self.index] if self.index < len(self.docbin.user_data) else None
        if not stored:
            return None
        # With no hook, srsly would search the installed packages for decoders at each call.
        return srsly.msgpack.unpackb(stored, raw=False, use_list=False, object_pairs_hook=dict).get(USER_DATA_KEY)

    @property
    def fingerprint(self) -> bytes | None:
        return self.docbin.flags[self.index].get("fingerprint")

    @property
    def schema(self) -> dict[str, Any] | None:
        return self.docbin.flags[0].get("schema")

    def doc(self, vocab: Vocab) -> Doc:
        source, i = self.docbin, self.index
        words = self.orths.tolist()
        spaces = source.spaces[i].ravel().tolist()
        doc = Doc(vocab, words=words, spaces=None if source.flags[i].get("has_unknown_spaces") else spaces)
        doc.from_array(source.attrs, source.tokens[i])  # type: ignore[arg-type]
        doc.cats = dict(self.cats)
        if columns := self.columns:
            doc.user_data[USER_DATA_KEY] = columns
        # Only a DocBin that `convert` did not write names no tokenizer. A Doc with no spans stores a single byte.
        if self.tokenizer is None and len(source.span_groups[i]) > 1:
            doc.spans.from_bytes(source.span_groups[i])
        return doc


def read_entries(path: Path, vocab: Vocab) -> Iterator[Entry]:
    docbin = load_docbin(path)
    for string in docbin.strings:
        vocab.strings.add(string)
    return (Entry(docbin, i, path) for i in range(len(docbin)))
