"""Word vectors for `[initialize]`: trained with word2vec, or read from a file."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import spacy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch
from spacy.vectors import Vectors

from .._util.files import naming_failure, scratch
from .._util.hashing import Lookup
from .._util.progress import progress_bar
from ..errors import HanError, warn
from ..io.data import Data
from ..io.outputs import Outputs
from ..io.records import make_doc
from ..io.text_files import suffix
from ..io.vector_files import read_binary_vectors, read_text_vectors
from ..nn.skipgram import BOUNDARY, GensimSkipGram, SkipGram
from ..pipeline.reader import DocBinCorpus, sample_docs
from ..text.tokens import Tokens

# Passes are chosen to read about this many tokens in all.
_TOKENS_TO_READ = 24_000_000
_MAX_PASSES = 15
_MAX_WORDS = 200_000
_TOKENS_AT_ONCE = 1 << 20
_TRAINERS: dict[str, Any] = {"builtin": SkipGram, "gensim": GensimSkipGram}


class WordVectors(NamedTuple):
    words: list[str]
    table: np.ndarray


def docs_of(nlp: Language, records: Data) -> Iterator[Doc]:
    for _ in records:  # Finds any bad row before the long work starts.
        pass
    return (make_doc(nlp, record.text, record.row.tokens) for record in records)


def sample_docbins(nlp: Language, path: Path) -> Iterator[Doc]:
    """Return the Docs of the training part, or a sample of a large one, which bounds the time."""
    return (row.doc for row in sample_docs(nlp, DocBinCorpus(path, part="train"), _TOKENS_TO_READ))


def train_vectors(
    docs: Iterable[Doc],
    lang: str,
    token_type: type[Tokens],
    beside: Path,
    *,
    width: int,
    seed: int,
    workers: int = 1,
    trainer: str = "builtin",
) -> WordVectors:
    """Train skip-gram vectors of the lower-cased tokens, which wait in a file `beside` the output.

    Only with one worker does a seed give the same vectors every time.
    """
    if trainer not in _TRAINERS:
        raise HanError(f"There is no `trainer={trainer!r}`. Use {' or '.join(_TRAINERS)}.")
    if trainer == "gensim" and not find_spec("gensim"):
        warn("gensim is not installed, and has no wheels for Python 3.14. `trainer='builtin'` takes its place.")
        trainer = "builtin"
    with naming_failure(beside), scratch(beside, "tokens") as path:
        keys, counts, spellings = _write_tokens(docs, token_type, path)
        tokens = int(counts.sum())
        kept = min(_MAX_WORDS, int((counts >= (5 if tokens > 50_000 else 1)).sum()))
        if not kept:
            raise HanError("There is too little text to train vectors on: no word is frequent enough. Add more.")
        # Characters are few and all frequent, so they need a wider window, less thinning and fewer passes.
        window, thinning, budget = (10, 1e-3, _TOKENS_TO_READ / 5) if lang == "zh" else (5, 1e-4, _TOKENS_TO_READ)
        passes = min(_MAX_PASSES, max(1, round(budget / tokens)))
        # The file has 8 bytes for each token's key, and for the 0 that ends each Doc.
        size = path.stat().st_size // 8
        model = _TRAINERS[trainer](counts[:kept], width, window=window, thinning=thinning, seed=seed)
        # Row 0 takes the rare words, which are dropped. Row 1 is the end of a Doc, and the kept words follow.
        # For the trainer, these become `BOUNDARY`, which is -1, and word ids from 0.
        rows = Lookup(np.append(np.uint64(0), keys[:kept]), spare=1)
        done = 0
        with progress_bar("word2vec", "tokens", total=passes * size, unit_scale=True) as bar:
            for first in passes * list(range(0, size, _TOKENS_AT_ONCE)):
                word_rows = rows(np.fromfile(path, np.uint64, _TOKENS_AT_ONCE, offset=8 * first))
                shares = np.array([done, done + len(word_rows)]) / (passes * size)
                done += len(word_rows)
                model.learn(word_rows[word_rows > 0] - 1 + BOUNDARY, shares[0], shares[1], workers)
                bar.update(len(word_rows))
    words = [spellings[key] for key in keys[:kept].tolist()]
    # All skip-gram vectors share one large component, which tells no word from another.
    return WordVectors(words, model.vectors - model.vectors.mean(0) * (len(words) > 1))


def _write_tokens(
    docs: Iterable[Doc], token_type: type[Tokens], path: Path
) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """Write the tokens' keys to `path`, with a 0 after each Doc.

    Return the distinct keys from the most frequent down, their counts, and each key's word.
    """
    counts: Counter[int] = Counter()
    spellings: dict[int, str] = {}
    with path.open("wb") as file:
        for batch in minibatch(filter(len, progress_bar("Reading", "docs", docs)), 1000):
            tokens = token_type.of(batch)
            ends = tokens.documents.ends
            file.write(np.insert(tokens.lower, ends, 0)[np.insert(~tokens.blank, ends, True)].tobytes())
            visible = np.flatnonzero(~tokens.blank)
            keys, firsts, batch_counts = np.unique(tokens.lower[visible], return_index=True, return_counts=True)
            counts.update(dict(zip(keys.tolist(), batch_counts.tolist())))
            spellings |= dict(zip(keys.tolist(), map(str.lower, tokens.texts(visible[firsts]))))
    ranked = np.array(counts.most_common(), dtype=np.uint64).reshape(-1, 2)
    return ranked[:, 0], ranked[:, 1].astype(np.int64), spellings


def read_vectors(given: object) -> WordVectors | str:
    """Return the vectors of a file or a gensim model, or a spaCy pipeline's name for `initialize.vectors`."""
    if not isinstance(given, str | os.PathLike):
        keyed: Any = getattr(given, "wv", given)
        if not hasattr(keyed, "index_to_key"):
            raise HanError(f"`vectors=` takes a path, a pipeline's name or KeyedVectors, not a {type(given).__name__}.")
        return WordVectors(list(map(str, keyed.index_to_key)), keyed.vectors.astype(np.float32))
    name = os.fspath(given)
    path = Path(name)
    if not path.is_file():
        if not (path / "config.cfg").exists() and not spacy.util.is_package(name):
            raise HanError(f"`vectors={name!r}` is neither a file nor a spaCy pipeline. Check its name.")
        if 0 in spacy.load(name, enable=[]).vocab.vectors.shape:
            raise HanError(f"The pipeline {name} has no vectors. Choose one that has, or leave out `vectors=`.")
        return str(path.resolve()) if path.exists() else name
    if suffix(path) in (".model", ".kv", ".pkl"):
        raise HanError(f"{path} is a pickle, which could run code. Export it with gensim's save_word2vec_format.")
    return WordVectors(*(read_binary_vectors(path) if suffix(path) == ".bin" else read_text_vectors(path)))


def save_vectors(lang: str, vectors: WordVectors, out: Path, outputs: Outputs) -> None:
    nlp = spacy.blank(lang, config={"nlp": {"tokenizer": {"@tokenizers": "spacy-han.Tokenizer.v1"}}})
    keys = [nlp.vocab.strings.add(word) for word in vectors.words]
    nlp.vocab.vectors = Vectors(strings=nlp.vocab.strings, data=vectors.table, keys=keys, name=f"{lang}_han.vectors")
    with outputs.writing(out, folder=True) as draft:
        nlp.to_disk(draft)
