"""What `spacy han explain` takes from a text or a file."""

from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from spacy.tokens import Doc

from ..corpus.columns import NoLabelColumn
from ..corpus.tables import NOT_TEXT, ReadOptions
from ..errors import HanError
from ..explanation.drivers import find_drivers
from .evaluate import sample
from .scorer import Scorer

_DOCUMENTS_FOR_DRIVERS = 2000


class Selection(NamedTuple):
    docs: list[Doc]
    truths: list[list[str] | None]
    drivers: dict[str, list[dict[str, Any]]] | None
    notes: list[str]


def read_for_explaining(scorer: Scorer, source: Path | str, options: ReadOptions, limit: int, method: str) -> Selection:
    if isinstance(source, str):
        if NOT_TEXT.search(source):
            raise HanError("The text is not valid in this terminal's encoding. Put it in a file, and use --input.")
        return Selection([scorer.nlp.make_doc(source)], [None], None, [])
    try:
        labelled = scorer.read(source, options, labelled=True)
        chosen = sample(labelled, _DOCUMENTS_FOR_DRIVERS)
    except NoLabelColumn:
        chosen = []
    if not chosen:
        shown = list(islice(scorer.read(source, options, labelled=False), limit))
        return Selection(scorer.docs(shown), [None] * len(shown), None, [])
    notes = labelled.notes()
    truths = [[label for label in scorer.truth(record) if label in scorer.labels] for record in chosen]
    drivers = find_drivers(scorer.nlp, scorer.docs(chosen), truths, component=scorer.component.name, method=method)
    shown = list(islice(labelled, limit))
    return Selection(scorer.docs(shown), [scorer.truth(record) for record in shown], drivers, notes)
