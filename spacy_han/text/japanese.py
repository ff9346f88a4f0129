"""spaCy's Japanese tokenizer, for long texts and for threads."""

import re
import threading

from spacy.lang import ja
from spacy.tokens import Doc

from .tokens import check_text
from .zones import ZoneGuard

# Sudachi takes 49,149 bytes, and 65,535 once it has normalised them, which can turn one character into 33 bytes.
_PART = re.compile(r"(?s).{1,1900}$|.{0,1899}[。！？\n]|.{0,1899}[、\s]|.{1,1900}")
_one_at_a_time = threading.Lock()  # A Sudachi tokenizer refuses a second thread.


class JapaneseTokenizer(ZoneGuard, ja.JapaneseTokenizer):
    def __call__(self, text: str) -> Doc:
        from sudachipy.errors import SudachiError

        self.check_zone()
        check_text(text)
        tokenize = super().__call__
        with _one_at_a_time:
            try:
                return tokenize(text)
            except SudachiError:  # Too long, so it is cut after sentences.
                return Doc.from_docs(list(map(tokenize, _PART.findall(text))), ensure_whitespace=False)

    def __reduce__(self) -> tuple:
        return type(self), (self.vocab, self.split_mode)
