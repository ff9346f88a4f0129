import re
from importlib.util import find_spec


class HanError(ValueError):
    """A fault that the user can cure. Commands print the message without a traceback."""


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise HanError(
            f"{purpose} needs the '{extra}' extra, which is not installed. "
            f"In spacy-han's source folder, run: pip install '.[{extra}]'"
        )


def printable(text: str) -> str:
    """A user's text must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)
