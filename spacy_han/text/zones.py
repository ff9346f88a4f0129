"""Refuses a memory zone that threads share. The end of one frees words that the others are still reading."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from spacy.vocab import Vocab

from ..errors import HanError

_SHARED = (
    "nlp.memory_zone() cannot overlap another zone or another thread's call: the scores could be wrong. "
    "Call spacy_han.predict(nlp, texts), which is safe in threads and needs no zone."
)


class ZoneGuard:
    """A mixin that guards a tokenizer: spaCy tells a tokenizer of each zone, and every text passes through it."""

    vocab: Vocab
    _zone: tuple[int, list[Any]] | None = None
    """The thread whose zone is open, and the memory of any zone that has overlapped it."""

    @contextmanager
    def memory_zone(self, mem: Any = None) -> Iterator[Any]:
        zone: tuple[int, list[Any]] = threading.get_ident(), []
        # `first` is the outermost open zone, which is this one unless another was open already.
        thread, overlaps = first = self.__dict__.setdefault("_zone", zone)
        if thread != zone[0]:
            overlaps.append(mem)  # The first thread's words may be in it.
            raise HanError(_SHARED)
        try:
            yield mem
        finally:
            if first is zone:
                del self.__dict__["_zone"]
                # A zone that was just ending as this one began has ended this one too.
                if overlaps or not self.vocab.in_memory_zone:  # type: ignore[attr-defined]
                    raise HanError(_SHARED)

    def check_zone(self) -> None:
        if (zone := self._zone) and zone[0] != threading.get_ident():
            raise HanError(_SHARED)
