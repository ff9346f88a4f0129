"""Aids for a student besides the teacher's answers: more text for the teacher to score, and word vectors."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from .._util.progress import progress_bar
from ..model.branches.encoder import EncoderBranch
from ..text.tokens import Tokens
from ..training.vectors import WordVectors

_WORDS_FROM_ENCODER, _MAX_WORDS = 16_000, 28_000
_LOGIT_DIMENSIONS = 16
_VECTOR_LENGTH = 2.0  # About that of word2vec's, which the learning rates are set for.


def splice_texts(texts: Sequence[str], count: int, seed: int, *, spaced: bool) -> list[str]:
    """Return up to `count` new texts, each a stretch of one text, or the start of one and the end of another.

    Splicing separates words that otherwise always occur together. Texts are cut between words if their language is
    `spaced`, and otherwise between characters.
    """
    made = []
    for i in range(count):
        # Each depends only on its text and a close neighbour, so that a new text changes few of the others.
        turn, place = divmod(i, len(texts))
        rng = random.Random(f"{seed} {turn} {texts[place]}")
        first, second = (
            text.split() if spaced else list(text)
            for text in (texts[place], texts[place - 1 - turn % (len(texts) - 1 or 1)])
        )
        if rng.random() < 0.5:
            # The stretch is from a quarter to three quarters of the text, rounded up.
            length = rng.randint(-(-len(first) // 4), -(-3 * len(first) // 4))
            parts = first[(start := rng.randint(0, len(first) - length)) : start + length]
        else:
            parts = first[: rng.randint(1, len(first))] + second[rng.randrange(len(second)) :]
        made.append((" " if spaced else "").join(parts))
    return [text for text in made if text.strip()]


def encoder_vectors(encoder: EncoderBranch, nlp: Language, batches: Iterable[Tokens], width: int) -> WordVectors:
    """Return vectors for the words of `batches` and of the encoder's vocabulary, by encoding each word alone.

    A few dimensions hold the word's logits, so that a word that no text has still says what the teacher takes it for.
    """
    counts = Counter(word.lower() for tokens in batches for word in tokens.texts(~tokens.blank))
    pieces = encoder.readers[0].pieces.tokenizer.get_vocab()
    # ▁ and Ġ are the marks with which SentencePiece and byte-level tokenizers start a word.
    whole = (piece.lstrip("▁Ġ").lower() for piece in sorted(pieces, key=pieces.__getitem__))
    pattern = re.compile("[\u4e00-\u9fff]" if nlp.lang == "zh" else r"[^\W\d_\u2e80-\U0010ffff]{3,}")
    encoder_words = list(filter(pattern.fullmatch, whole))[:_WORDS_FROM_ENCODER]
    frequent = [word for word, count in counts.most_common(_MAX_WORDS) if count > 1]
    words = list(dict.fromkeys([*frequent, *encoder_words]))[:_MAX_WORDS] or list(counts)
    parts = progress_bar("Encoding words", "batches", list(minibatch(words, 512)))
    encoded = [
        encoder.describe(Tokens.of([Doc(nlp.vocab, words=[word], spaces=[False]) for word in batch])) for batch in parts
    ]
    meanings, logits = map(np.concatenate, zip(*encoded))
    logits = _principal(logits, min(_LOGIT_DIMENSIONS, width // 4))
    vectors = np.hstack([_principal(meanings, width - logits.shape[1]), 0.5 * logits])
    return WordVectors(words, np.pad(vectors, [(0, 0), (0, width - vectors.shape[1])]).astype(np.float32))


def _principal(vectors: np.ndarray, count: int) -> np.ndarray:
    """Project the vectors onto their first `count` principal components, and scale them to word2vec's usual length."""
    centred = vectors - vectors.mean(0) * (len(vectors) > 1)
    # `eigh` puts the largest component last.
    reduced = centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :count]
    return reduced * _VECTOR_LENGTH / max(1e-9, np.linalg.norm(reduced, axis=1).mean())
