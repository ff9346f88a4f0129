"""A mistyped override would be added to the config, and then ignored."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from inspect import Parameter, signature
from typing import Any

from spacy.util import registry

from ..errors import HanError

# These take any key. A component's factory checks its own.
_OPEN_SECTIONS = ("paths", "system", "vars", "training.score_weights", "initialize.components", "initialize.tokenizer")


def check_overrides(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
    for name in overrides:
        if any(name.startswith(f"{section}.") for section in _OPEN_SECTIONS):
            continue
        block, steps = config, name.split(".")
        for depth, key in enumerate(steps):
            place = ".".join(steps[:depth])
            if any(other == place or other.startswith(f"{place}.@") for other in overrides):  # Another function.
                break
            if key not in (known := _keys(block) or [key]):
                nearest = ".".join([*steps[:depth], *get_close_matches(key, known, 1, cutoff=0), *steps[depth + 1 :]])
                raise HanError(f"The config has no setting {name}. The nearest is {nearest}.")
            if not isinstance(block := block.get(key), Mapping):  # type: ignore[assignment]
                break


def _keys(block: Mapping[str, Any]) -> list[str]:
    """Empty if any will do."""
    more: Iterable[str] = ()
    if block.get("factory") in ("textcat", "textcat_multilabel"):
        more = "threshold", "scorer", "model"
    elif "factory" in block or "source" in block:
        return []
    elif kind := next((key for key in block if key.startswith("@")), None):
        more = parameters = signature(registry.get(kind[1:], block[kind])).parameters
        if any(one.kind in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL) for one in parameters.values()):
            return []
    return [*block, *more]
