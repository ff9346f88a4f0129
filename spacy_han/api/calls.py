"""The wrapper of every public function: its shared keywords, option checks and error handling."""

import configparser
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import Parameter, cleandoc, signature
from typing import Any, TypeVar

from catalogue import RegistryError
from confection import ConfigValidationError
from thinc.api import get_current_ops, set_current_ops

from .._util.progress import showing_progress
from ..errors import HanError
from ..io.outputs import holding_claims
from .options import ShowProgress, option_of, read_options

Result = TypeVar("Result")


def public_call(*, labels: bool) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Return a decorator that adds the keyword `progress`, and the keywords of `read_options`.

    The function gets the latter as `options`, if it has that parameter. Without `labels`, the keywords about labels are
    left out.
    """
    reading = {
        name: parameter
        for name, parameter in signature(read_options).parameters.items()
        if labels or "label" not in name
    }

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        declared = signature(function)
        keywords = [parameter for parameter in declared.parameters.values() if parameter.name != "options"]
        keywords += reading.values() if "options" in declared.parameters else ()
        progress = Parameter("progress", Parameter.KEYWORD_ONLY, default=True, annotation=ShowProgress)
        options = {parameter.name: option for parameter in (*keywords, progress) if (option := option_of(parameter))}

        @wraps(function)
        def call(*args: object, progress: bool = True, **given: Any) -> Result:
            for name in given.keys() & options.keys():
                options[name].check(name, given[name])
            with user_errors(), _ops_restored(), showing_progress(progress), holding_claims():
                if "options" in declared.parameters:
                    given["options"] = read_options(**{name: given.pop(name) for name in reading if name in given})
                return function(*args, **given)

        call.__signature__ = declared.replace(parameters=[*keywords, progress])  # type: ignore[attr-defined]
        lines = (f"{name}: {option.help}" for name, option in options.items())
        call.__doc__ = "\n".join([cleandoc(function.__doc__ or ""), "", *lines])
        return call

    return decorate


@contextmanager
def user_errors() -> Iterator[None]:
    """Turn other libraries' complaints about a user's files and configs into `HanError`. Our own bugs pass through."""
    try:
        yield
    except (HanError, BrokenPipeError):
        raise
    except (OSError, ConfigValidationError, RegistryError, configparser.Error) as error:
        raise HanError(str(error).strip()) from error
    except (ValueError, ImportError) as error:
        if re.match(r"\[E\d+\]", str(error)):  # spaCy's own messages for users.
            raise HanError(str(error).strip()) from error
        raise


@contextmanager
def _ops_restored() -> Iterator[None]:
    """Restore thinc's ops on leaving, so that selecting a GPU lasts only for the call."""
    ops = get_current_ops()
    try:
        yield
    finally:
        if get_current_ops() is not ops:
            set_current_ops(ops)
