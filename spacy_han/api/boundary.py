"""What every public function does around its own work."""

import configparser
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import Parameter, signature
from typing import Any, TypeVar

from catalogue import RegistryError
from confection import ConfigValidationError
from thinc.api import get_current_ops, set_current_ops

from .._util.progress import showing_progress
from ..errors import HanError
from ..io.label_names import read_options
from ..io.options import reading_parameters

Result = TypeVar("Result")


def public_call(*, labels: bool) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Adds the keyword `progress`, and those that say how to read data, which the function gets as `options`.

    Without `labels`, the keywords about labels are left out.
    """
    reading = reading_parameters(labels=labels)

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @wraps(function)
        def call(*args: Any, progress: bool = True, **keywords: Any) -> Result:
            given = {one.name: keywords.pop(one.name) for one in reading if one.name in keywords}
            with user_errors(), _ops_restored(), showing_progress(progress):
                return function(*args, **keywords, options=read_options(**given))

        own = signature(function)
        shown = [parameter for parameter in own.parameters.values() if parameter.name != "options"]
        progress = Parameter("progress", Parameter.KEYWORD_ONLY, default=True, annotation=bool)
        call.__signature__ = own.replace(parameters=[*shown, *reading, progress])  # type: ignore[attr-defined]
        return call

    return decorate


@contextmanager
def user_errors() -> Iterator[None]:
    """Other libraries' complaints about a user's files and configs become `HanError`. A bug of ours does not."""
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
    """Selecting a GPU lasts only for the call."""
    ops = get_current_ops()
    try:
        yield
    finally:
        if get_current_ops() is not ops:
            set_current_ops(ops)
