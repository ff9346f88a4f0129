"""The choice of a few varied examples to show."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, zip_longest
from typing import TypeVar

Example = TypeVar("Example")

_RUN = 4
_CHARACTERS_READ = 2000
_ALIKE = 0.55


def spread(kinds: Iterable[Sequence[Example]], count: int, text_of: Callable[[Example], str]) -> list[Example]:
    """Return up to `count` examples: the first of each kind, then the second, and so on.

    A near-copy of an example that is already taken is passed over.
    """
    taken: list[set[str]] = []

    def is_new(example: Example) -> bool:
        text = " ".join(text_of(example)[:_CHARACTERS_READ].casefold().split())
        # Two texts are near-copies if they share enough of their runs of `_RUN` characters (Jaccard's index).
        runs = {text[i : i + _RUN] for i in range(max(1, len(text) - _RUN + 1))}
        if len(taken) == count or any(len(runs & other) >= _ALIKE * len(runs | other) for other in taken):
            return False
        taken.append(runs)
        return True

    rounds = zip_longest(*(filter(is_new, kind) for kind in kinds))
    return [example for example in chain.from_iterable(rounds) if example is not None]
