"""Word vectors for `[initialize]`: trained with word2vec, or read from a file."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import spacy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch
from spacy.vectors import Vectors

from .._util.files import naming_failure, replacing, scratch
from .._util.lookup import Lookup
from .._util.progress import progress_bar
from ..errors import HanError, warn
from ..io.data import Data, find_files
from ..io.docbins import holds_docbins
from ..io.opening import suffix
from ..io.options import ReadOptions
from ..io.records import make_doc
from ..io.vector_files import read_binary_vectors, read_text_vectors
from ..nn.skipgram import BOUNDARY, GensimSkipGram, SkipGram
from ..pipeline.reader import Corpus, sample_docs
from ..text.tokens import Tokens

# Passes are chosen to read about this many tokens in all.
_TOKENS_TO_READ = 24_000_000
_MAX_PASSES = 15
_MAX_WORDS = 200_000
_TOKENS_AT_ONCE = 1 << 20
_TRAINERS: dict[str, Any] = {"builtin": SkipGram, "gensim": GensimSkipGram}


def read_docs(nlp: Language, data: Any, options: ReadOptions) -> Iterator[Doc]:
    """The training texts of any input. Its own dev and test parts are left out."""
    paths = list(find_files(data, labelled=False))
    if len(paths) == 1 and holds_docbins(paths[0]):  # A sample of a larger corpus bounds the time.
        return (doc for doc, _ in sample_docs(nlp, Corpus(paths[0], part="train"), _TOKENS_TO_READ))
    records = Data(data, options, labelled=False, part="train", role="unlabelled")
    for _ in records:  # Finds any bad row before the long work starts.
        pass
    return (make_doc(nlp, record.text, record.row.tokens) for record in records)


def train_vectors(
    nlp: Language,
    docs: Iterable[Doc],
    out: Path,
    token_type: type[Tokens],
    *,
    width: int,
    seed: int,
    workers: int = 1,
    trainer: str = "builtin",
) -> list[str]:
    """Skip-gram vectors of the lower-cased tokens, saved as a pipeline. Returns the words.

    Only with one worker does a seed give the same vectors every time.
    """
    if trainer not in _TRAINERS:
        raise HanError(f"There is no `trainer={trainer!r}`. Use {' or '.join(_TRAINERS)}.")
    if trainer == "gensim" and not find_spec("gensim"):
        warn("gensim is not installed, and has no wheels for Python 3.14. `trainer='builtin'` takes its place.")
        trainer = "builtin"
    _check_target(out)
    with naming_failure(out), scratch(out, "tokens") as path:
        keys, counts, spellings = _write_tokens(docs, token_type, path)
        tokens = int(counts.sum())
        kept = min(_MAX_WORDS, int((counts >= (5 if tokens > 50_000 else 1)).sum()))
        if not kept:
            raise HanError("There is too little text to train vectors on: no word is frequent enough. Add more.")
        # Characters are few and all frequent, so they need a wider window, less thinning and fewer passes.
        window, thinning, budget = (10, 1e-3, _TOKENS_TO_READ / 5) if nlp.lang == "zh" else (5, 1e-4, _TOKENS_TO_READ)
        passes, size = min(_MAX_PASSES, max(1, round(budget / tokens))), path.stat().st_size // 8
        model = _TRAINERS[trainer](counts[:kept], width, window=window, thinning=thinning, seed=seed)
        rows, done = Lookup(np.append(np.uint64(0), keys[:kept]), spare=1), 0
        with progress_bar("word2vec", "tokens", total=passes * size, unit_scale=True) as bar:
            for first in passes * list(range(0, size, _TOKENS_AT_ONCE)):
                found = rows(np.fromfile(path, np.uint64, _TOKENS_AT_ONCE, offset=8 * first))
                shares = np.array([done, done := done + len(found)]) / (passes * size)
                model.learn(found[found > 0] - 1 + BOUNDARY, shares[0], shares[1], workers)
                bar.update(len(found))
    words = [spellings[key] for key in keys[:kept].tolist()]
    # All skip-gram vectors share one large component, which tells no word from another.
    save_vectors(str(nlp.lang), words, model.vectors - model.vectors.mean(0) * (len(words) > 1), out)
    return words


def _write_tokens(
    docs: Iterable[Doc], token_type: type[Tokens], path: Path
) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """The tokens' keys, with a 0 after each Doc. Returns the distinct ones by frequency, with counts and words."""
    counts: Counter[int] = Counter()
    spellings: dict[int, str] = {}
    with path.open("wb") as file:
        for batch in minibatch(filter(len, progress_bar("Reading", "docs", docs)), 1000):
            tokens = token_type.of(batch)
            ends = tokens.documents.ends
            file.write(np.insert(tokens.lower, ends, 0)[np.insert(~tokens.blank, ends, True)].tobytes())
            visible = np.flatnonzero(~tokens.blank)
            keys, firsts, found = np.unique(tokens.lower[visible], return_index=True, return_counts=True)
            counts.update(dict(zip(keys.tolist(), found.tolist())))
            spellings |= dict(zip(keys.tolist(), map(str.lower, tokens.texts(visible[firsts]))))
    ranked = np.array(counts.most_common(), dtype=np.uint64).reshape(-1, 2)
    return ranked[:, 0], ranked[:, 1].astype(np.int64), spellings


def import_vectors(lang: str, given: Any, out: Path) -> str:
    """What `initialize.vectors` should be for a spaCy pipeline, a file of vectors, or gensim's own."""
    if not isinstance(given, str | os.PathLike):
        if not hasattr(keyed := getattr(given, "wv", given), "index_to_key"):
            raise HanError(f"`vectors=` takes a path, a pipeline's name or KeyedVectors, not a {type(given).__name__}.")
        save_vectors(lang, list(map(str, keyed.index_to_key)), keyed.vectors.astype(np.float32), out)
        return str(out.resolve())
    path = Path(name := os.fspath(given))
    if not path.is_file():
        if not (path / "config.cfg").exists() and not spacy.util.is_package(name):
            raise HanError(f"`vectors={name!r}` is neither a file nor a spaCy pipeline. Check its name.")
        if 0 in spacy.load(name, enable=[]).vocab.vectors.shape:
            raise HanError(f"The pipeline {name} has no vectors. Choose one that has, or leave out `vectors=`.")
        return str(path.resolve()) if path.exists() else name
    if suffix(path) in (".model", ".kv", ".pkl"):
        raise HanError(f"{path} is a pickle, which could run code. Export it with gensim's save_word2vec_format.")
    words, data = read_binary_vectors(path) if suffix(path) == ".bin" else read_text_vectors(path)
    save_vectors(lang, words, data, out)
    return str(out.resolve())


def _check_target(out: Path) -> None:
    held = {path.name for path in out.glob("*")}
    if out.is_file() or held and held != {"config.cfg", "meta.json", "vocab"} | held & {"tokenizer"}:
        raise HanError(f"{out} holds other files than vectors, which would be lost. Choose an empty folder.")


def save_vectors(lang: str, words: list[str], data: np.ndarray, out: Path) -> None:
    _check_target(out)
    nlp = spacy.blank(lang, config={"nlp": {"tokenizer": {"@tokenizers": "spacy-han.Tokenizer.v1"}}})
    keys = [nlp.vocab.strings.add(word) for word in words]
    nlp.vocab.vectors = Vectors(strings=nlp.vocab.strings, data=data, keys=keys, name=f"{lang}_han.vectors")
    with replacing(out, folder=True) as draft:
        nlp.to_disk(draft)
