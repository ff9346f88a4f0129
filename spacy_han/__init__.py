"""Attention classifiers for spaCy's textcat pipes.

spaCy imports this package in every process, so each function's module loads only on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .about import __version__
from .errors import HanError
from .migrations import find_moved_modules
from .pipeline.extensions import get_attention, register_extensions

if TYPE_CHECKING:
    from .api.auditing import audit
    from .api.distillation import distill
    from .api.evaluation import evaluate
    from .api.exporting import export
    from .api.labelling import label
    from .api.prediction import predict
    from .api.suggestion import suggest
    from .api.training import train
    from .explanation.explanations import Explanation, explain, explain_many

__all__ = [
    "Explanation",
    "HanError",
    "__version__",
    "audit",
    "distill",
    "evaluate",
    "explain",
    "explain_many",
    "export",
    "get_attention",
    "label",
    "predict",
    "suggest",
    "train",
]
_MODULES = {
    "Explanation": ".explanation.explanations",
    "audit": ".api.auditing",
    "distill": ".api.distillation",
    "evaluate": ".api.evaluation",
    "explain": ".explanation.explanations",
    "explain_many": ".explanation.explanations",
    "export": ".api.exporting",
    "label": ".api.labelling",
    "predict": ".api.prediction",
    "suggest": ".api.suggestion",
    "train": ".api.training",
}

register_extensions()
find_moved_modules()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
