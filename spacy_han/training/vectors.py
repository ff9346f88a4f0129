"""Word vectors for `[initialize]`: trained with word2vec, or read from a file."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import spacy
from spacy.attrs import IS_SPACE, LOWER
from spacy.language import Language
from spacy.tokens import Doc
from spacy.vectors import Vectors

from ..corpus.data import Data, find_files
from ..corpus.docbins import holds_docbins
from ..corpus.opening import read_lines, suffix
from ..corpus.options import ReadOptions
from ..corpus.reader import Corpus, sample_docs
from ..corpus.records import make_doc
from ..errors import HanError
from ..files import replacing, scratch
from ..progress import progress_bar

# Passes are chosen to read about this many tokens in all.
_TOKENS_TO_READ = 24_000_000
_MAX_PASSES = 15
_MAX_WORDS = 200_000
_TOKENS_PER_LINE = 5_000  # gensim drops a line's tokens past the 10,000th.


def read_docs(nlp: Language, data: Any, options: ReadOptions) -> Iterator[Doc]:
    """The training texts of any input. Its own dev and test parts are left out."""
    paths = list(find_files(data, labelled=False))
    if len(paths) == 1 and holds_docbins(paths[0]):  # A sample of a larger corpus bounds the time.
        return (doc for doc, _ in sample_docs(nlp, Corpus(paths[0], part="train"), _TOKENS_TO_READ))
    records = Data(data, options, labelled=False, part="train", role="unlabelled")
    for _ in records:  # Finds any bad row before the long work starts.
        pass
    return (make_doc(nlp, record.text, record.row.tokens) for record in records)


def train_vectors(nlp: Language, docs: Iterable[Doc], out: Path, *, width: int, seed: int, workers: int = 1) -> int:
    """Skip-gram vectors of the lower-cased tokens, saved as a pipeline. Returns how many there are.

    Only with one worker does a seed give the same vectors every time.
    """
    from gensim.models import Word2Vec
    from gensim.models.callbacks import CallbackAny2Vec

    _check_target(out)
    with scratch(out, "tokens") as corpus:
        keys, tokens = _write_tokens(docs, corpus)
        # Characters are few and all frequent, so they need a wider window, less thinning and fewer passes.
        window, thinning, budget = (10, 1e-3, _TOKENS_TO_READ / 5) if nlp.lang == "zh" else (5, 1e-4, _TOKENS_TO_READ)
        passes = min(_MAX_PASSES, max(1, round(budget / max(1, tokens))))
        model = Word2Vec(
            vector_size=width,
            sg=1,
            window=window,
            min_count=5 if tokens > 50_000 else 1,
            max_final_vocab=_MAX_WORDS,
            sample=thinning,
            seed=seed,
            workers=workers,
        )
        model.build_vocab(corpus_file=str(corpus))
        if not len(model.wv):
            raise HanError("There is too little text to train vectors on: no word is frequent enough. Add more.")
        with progress_bar("word2vec", "passes", total=passes) as progress:

            class Progress(CallbackAny2Vec):
                def on_epoch_end(self, model: Any) -> None:
                    progress.update()

            model.train(corpus_file=str(corpus), total_words=tokens, epochs=passes, callbacks=[Progress()])
    words = [nlp.vocab.strings[keys[int(number)]] for number in model.wv.index_to_key]
    # All skip-gram vectors share one large component, which tells no word from another.
    save_vectors(str(nlp.lang), words, model.wv.vectors - model.wv.vectors.mean(0) * (len(words) > 1), out)
    return len(words)


def _write_tokens(docs: Iterable[Doc], path: Path) -> tuple[list[int], int]:
    """Tokens go to gensim as numbers, because one such as `<br />` holds a space."""
    numbers: dict[int, str] = {}
    total = 0
    with path.open("w", encoding="ascii") as file:
        for doc in progress_bar("Reading", "docs", docs):
            table = doc.to_array([LOWER, IS_SPACE])
            keys = table[table[:, 1] == 0, 0].tolist()
            line = [numbers.get(key) or numbers.setdefault(key, str(len(numbers))) for key in keys]
            file.writelines(
                " ".join(line[first : first + _TOKENS_PER_LINE]) + "\n"
                for first in range(0, len(line), _TOKENS_PER_LINE)
            )
            total += len(line)
    return list(numbers), total


def import_vectors(lang: str, name: str, out: Path) -> str:
    """What `initialize.vectors` should be for a spaCy pipeline, or for a word2vec or GloVe file."""
    path = Path(name)
    if not path.is_file():
        if not (path / "config.cfg").exists() and not spacy.util.is_package(name):
            raise HanError(f"`vectors={name!r}` is neither a file nor a spaCy pipeline. Check its name.")
        if 0 in spacy.load(name, enable=[]).vocab.vectors.shape:
            raise HanError(f"The pipeline {name} has no vectors. Choose one that has, or leave out `vectors=`.")
        return str(path.resolve()) if path.exists() else name
    if suffix(path) in (".model", ".kv", ".pkl"):
        raise HanError(f"{path} is a pickle, which could run code. Export it with gensim's save_word2vec_format.")
    words, data = _read_binary(path) if suffix(path) == ".bin" else _read_text(path)
    save_vectors(lang, words, data, out)
    return str(out.resolve())


def _read_binary(path: Path) -> tuple[list[str], np.ndarray]:
    from gensim.models import KeyedVectors

    try:
        vectors = KeyedVectors.load_word2vec_format(str(path), binary=True, unicode_errors="replace")
    except (ValueError, EOFError) as error:
        raise HanError(f"{path} is not a whole word2vec binary file. For fastText, use its .vec file.") from error
    return vectors.index_to_key, vectors.vectors


def _read_text(path: Path) -> tuple[list[str], np.ndarray]:
    """word2vec's text format or GloVe's, whose words can hold spaces that gensim's reader fails on."""
    rows: dict[str, np.ndarray] = {}
    width = 0
    for number, line in enumerate(read_lines(path, "utf-8"), 1):
        parts = line.rstrip().replace("\t", " ").split(" ")
        if parts == [""] or number == 1 and len(parts) == 2 and all(map(str.isdigit, parts)):
            continue
        width = width or len(parts) - 1
        try:
            vector = np.array(parts[-width:], dtype=np.float32)
        except ValueError:
            vector = np.array([np.nan])
        if not 0 < width < len(parts) or not np.isfinite(vector).all():
            raise HanError(
                f"{path}, line {number}: expected a word and {width or 'some'} finite numbers. "
                "Mend or remove the line. A binary word2vec file must end in .bin."
            )
        rows.setdefault(" ".join(parts[:-width]), vector)
    if not rows:
        raise HanError(f"{path} holds no vectors. Check that it is the right file.")
    return list(rows), np.stack(list(rows.values()))


def _check_target(out: Path) -> None:
    held = {path.name for path in out.glob("*")}
    if out.is_file() or held and held != {"config.cfg", "meta.json", "vocab"} | held & {"tokenizer"}:
        raise HanError(f"{out} holds other files than vectors, which would be lost. Choose an empty folder.")


def save_vectors(lang: str, words: list[str], data: np.ndarray, out: Path) -> None:
    _check_target(out)
    nlp = spacy.blank(lang)
    keys = [nlp.vocab.strings.add(word) for word in words]
    nlp.vocab.vectors = Vectors(strings=nlp.vocab.strings, data=data, keys=keys, name=f"{lang}_han.vectors")
    with replacing(out, folder=True) as draft:
        nlp.to_disk(draft)
