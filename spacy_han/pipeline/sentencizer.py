"""The `han_sentencizer` component, which makes `doc.sents` follow the classifier's sentence rule."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from spacy.attrs import SENT_START
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch


class Sentencizer:
    """Sets every boundary that is still open. Those from a file or an earlier component stay."""

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128, **_: Any) -> Iterator[Doc]:
        # spaCy imports this module in every process, and these load Numba.
        from ..text.sentences import rule_starts
        from ..text.tokens import Tokens

        for batch in minibatch(stream, batch_size):
            if docs := [doc for doc in batch if len(doc)]:
                tokens = Tokens.of(docs)
                starts = np.where(tokens.given_starts, tokens.given_starts, np.where(rule_starts(tokens), 1, -1))
                for doc, values in zip(docs, tokens.documents.split(starts.astype(np.uint64))):
                    doc.from_array([SENT_START], values)
            yield from batch


@Language.factory("han_sentencizer", assigns=["token.is_sent_start", "doc.sents"])
def make_sentencizer(nlp: Language, name: str) -> Sentencizer:
    return Sentencizer()
