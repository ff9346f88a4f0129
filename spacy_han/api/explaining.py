"""What `spacy han explain` takes from a file."""

from itertools import islice
from typing import Any, NamedTuple

from spacy.tokens import Doc

from ..explanation.drivers import find_drivers
from ..io.data import sample
from ..io.options import ReadOptions
from ..io.schema import NoLabelColumn
from ..scoring.scorer import Scorer

_DOCUMENTS_FOR_DRIVERS = 2000


class Selection(NamedTuple):
    docs: list[Doc]
    truths: list[list[str] | None]
    drivers: dict[str, list[dict[str, Any]]] | None = None


def read_for_explaining(scorer: Scorer, data: Any, options: ReadOptions, limit: int, method: str) -> Selection:
    """The first `limit` texts. Labelled data also gives the words that drive each label."""
    try:
        labelled = scorer.read(data, options, labelled=True)
        chosen = sample(labelled, _DOCUMENTS_FOR_DRIVERS)
    except NoLabelColumn:
        chosen = []
    if not chosen:
        shown = list(islice(scorer.read(data, options, labelled=False), limit))
        return Selection(scorer.docs(shown), [None] * len(shown))
    labelled.finish_pass(len(chosen))
    truths = [[label for label in scorer.truth(record) if label in scorer.labels] for record in chosen]
    drivers = find_drivers(scorer.nlp, scorer.docs(chosen), truths, component=scorer.component.name, method=method)
    shown = list(islice(labelled, limit))
    return Selection(scorer.docs(shown), [scorer.truth(record) for record in shown], drivers)
