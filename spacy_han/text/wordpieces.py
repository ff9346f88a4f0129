"""Turns tokens into a transformer's word pieces, packed sentence by sentence into windows."""

import numpy as np
from tokenizers import Tokenizer

from .._util.ragged import Ragged
from ..errors import HanError
from .tokens import Tokens


class WordPieces:
    def __init__(self, definition: str, window: int, prompt: str = "", most: int = 0) -> None:
        """Load a tokenizer from its JSON definition.

        Of a text with more than `most` pieces, that many are read, from the start and the end. 0 reads all.
        """
        self.head = most // 2
        self.tail = most - self.head
        self.tokenizer = Tokenizer.from_str(definition)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text.
        # A sample shows the special pieces that go before and after each window, such as [CLS] and [SEP].
        sample = self.tokenizer.encode("a")
        real = np.flatnonzero(np.array(sample.special_tokens_mask) == 0)
        self.before = sample.ids[: real[0]]
        self.after = sample.ids[real[-1] + 1 :]
        self.before += self.tokenizer.encode(prompt.rstrip(), add_special_tokens=False).ids
        self.room = window - len(self.before) - len(self.after)

        if self.room < 1:
            raise HanError(f"The prompt {prompt!r} fills the encoder's window of {window} word pieces. Shorten it.")

    def __call__(self, tokens: Tokens, texts: np.ndarray, sentences: Ragged) -> dict[str, Ragged]:
        """Return the pieces' ids, the token that owns each piece, and the windows' lengths, all cut into documents.

        `texts` is what to read for each token. Each window starts with the prompt, whose pieces have owner -1.
        """
        texts = texts + np.where(tokens.spaces, " ", "").astype(object)
        documents = map(self._pack, tokens.documents.split(texts), sentences.split())
        return dict(zip(("ids", "owners", "windows"), map(Ragged.join, zip(*documents))))

    def _pack(self, texts: np.ndarray, sentences: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        encoding = self.tokenizer.encode("".join(texts), add_special_tokens=False)
        pieces = encoding.ids
        # A piece goes to the token of its last character, since some pieces start with the space before.
        token_ends = np.cumsum([len(text) for text in texts])
        owners = np.searchsorted(token_ends, [end for _, end in encoding.offsets]).clip(max=len(texts) - 1)
        if 0 < self.head + self.tail < len(pieces):
            pieces = pieces[: self.head] + pieces[-self.tail :]
            owners = np.append(owners[: self.head], owners[-self.tail :])
        boundaries = np.searchsorted(owners, sentences.cumsum())
        ids: list[int] = []
        all_owners: list[int] = []
        windows: list[int] = []
        first = 0
        while first < len(pieces):
            # A window stops at the last end of a sentence that fits. A sentence longer than a window is cut.
            fitting = boundaries[: np.searchsorted(boundaries, first + self.room, side="right")]
            last = fitting[-1] if len(fitting) and fitting[-1] > first else first + self.room
            ids += [*self.before, *pieces[first:last], *self.after]
            all_owners += [*[-1] * len(self.before), *owners[first:last], *[-1] * len(self.after)]
            windows.append(len(self.before) + last - first + len(self.after))
            first = last
        return (np.array(ids, dtype=np.int64), np.array(all_owners, dtype=np.int64), np.array(windows, dtype=np.int64))
