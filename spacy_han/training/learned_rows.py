"""Keeps the rows that a model has learned from out of its figures and thresholds."""

from itertools import compress

import numpy as np

from ..errors import HanError, warn
from ..io.records import Record
from ..model.provenance import Provenance, text_forms

_FEWEST_NEW_ROWS = 20


def check_enough_are_new(learned: np.ndarray, name: str, group_column: str | None) -> None:
    """Refuse rows that the user holds out if hardly any are new to the model, and otherwise say how many are."""
    if not learned.any():
        return
    what = f"texts or {group_column!r} groups" if group_column else "texts"
    new = int((~learned).sum())
    if new < _FEWEST_NEW_ROWS:
        also = " For more rows of the same groups, give `group_column='none'`." if group_column else ""
        raise HanError(
            f"The model has learned from the {what} of {name}, so they would flatter it. "
            f"Give at least {_FEWEST_NEW_ROWS} rows that it has never seen.{also}"
        )
    warn(f"The model has learned from some {what} of {name}. Only the {new:,} rows that are surely new are used.")


def without_learned(provenance: Provenance, records: list[Record], name: str) -> list[Record]:
    """Return the records whose texts are surely new to the model. `name` names their data in messages."""
    learned = provenance.learned(text_forms(record.text) for record in records).rows
    check_enough_are_new(learned, name, None)
    return list(compress(records, ~learned))
