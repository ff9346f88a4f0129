"""The base class of a config block's settings.

A subclass is the only declaration of its settings: `pipeline/architectures.py` makes the block's builder from it.
"""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .. import migrations
from ..errors import HanError

Share = Annotated[float, Field(ge=0, lt=1)]


class Validated(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first = error.errors()[0]
            rule = first["msg"].replace("Input", "It")
            raise HanError(f"The model setting '{first['loc'][0]}' cannot be {first['input']!r}. {rule}.") from None

    def changed(self, *names: str) -> list[str]:
        """Return those of these settings that differ from their defaults."""
        return [name for name in names if getattr(self, name) != type(self).model_fields[name].default]

    # Pickled as plain values, so that a setting added by a later release gets its default.
    def __getstate__(self) -> dict[str, Any]:
        return dict(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Validated.__init__(self, **migrations.upgrade_settings(state))
