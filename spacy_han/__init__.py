"""Attention classifiers for spaCy's textcat pipes.

spaCy imports this package in every process, so PyTorch's side of it loads only on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .about import __version__
from .attention import get_attention, register_extensions

if TYPE_CHECKING:
    from .explanation.api import Explanation, explain, explain_many

__all__ = ["Explanation", "__version__", "explain", "explain_many", "get_attention"]

register_extensions()


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(".explanation.api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
