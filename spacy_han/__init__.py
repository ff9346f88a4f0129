"""Attention classifiers for spaCy's textcat pipes.

spaCy imports this package in every process, so each function's module loads only on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .about import __version__
from .attention import get_attention, register_extensions
from .errors import HanError

if TYPE_CHECKING:
    from .explanation.api import Explanation, explain, explain_many
    from .scoring.evaluation import evaluate
    from .scoring.prediction import predict
    from .scoring.suggestion import suggest
    from .workflows.auditing import audit
    from .workflows.distillation import distill
    from .workflows.supervised import train

__all__ = [
    "Explanation",
    "HanError",
    "__version__",
    "audit",
    "distill",
    "evaluate",
    "explain",
    "explain_many",
    "get_attention",
    "predict",
    "suggest",
    "train",
]
_MODULES = {
    "Explanation": ".explanation.api",
    "audit": ".workflows.auditing",
    "distill": ".workflows.distillation",
    "evaluate": ".scoring.evaluation",
    "explain": ".explanation.api",
    "explain_many": ".explanation.api",
    "predict": ".scoring.prediction",
    "suggest": ".scoring.suggestion",
    "train": ".workflows.supervised",
}

register_extensions()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
