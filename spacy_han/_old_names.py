"""A pickle names its classes by module. This finds the modules of earlier releases at their places today."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED = {
    "architectures": "pipeline.architectures",
    "branches": "model.branches",
    "branches.encoder": "model.branches.encoder",
    "branches.network": "model.branches.network",
    "branches.ngrams": "model.branches.ngrams",
    "bridge": "pipeline",
    "bridge.model": "pipeline.thinc_model",
    "bridge.pipes": "pipeline.components",
    "bridge.shim": "pipeline.shim",
    "classifier": "model.classifier",
    "corpus": "text",
    "corpus.japanese": "text.japanese",
    "corpus.tokenizer": "text.tokenizer",
    "embeddings": "model.embeddings",
    "embeddings.characters": "model.embeddings.characters",
    "embeddings.tok2vec": "model.embeddings.tok2vec",
    "embeddings.transformer": "model.embeddings.transformer",
    "embeddings.words": "model.embeddings.words",
    "explanation.api": "explanation.results",
    "notes": "text.feature_cache",
    "sentencizer": "pipeline.sentencizer",
    "settings": "model.old_settings",
    "training.scorer": "pipeline.cats_scorer",
}


class _Finder:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _, rest = name.partition(".")  # type: ignore[assignment]
        return ModuleSpec(name, self, is_package=True) if package == __package__ and rest in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        today = import_module("." + _MOVED[module.__name__.partition(".")[2]], __package__)
        vars(module)["__getattr__"] = lambda name: getattr(today, "FeatureCache" if name == "Notes" else name)


def find_old_names() -> None:
    sys.meta_path.append(_Finder())
