"""The `before_to_disk` callback with which plain `spacy train` saves a calibrated model, as our own loop does."""

from collections.abc import Callable
from itertools import compress

from spacy.language import Language
from spacy.util import resolve_dot_names

from ..decisions.held_out import lacks_most_labels
from ..errors import warn
from ..model.provenance import text_forms
from ..pipeline.components import Component, classifiers
from ..pipeline.privacy import forget_corpus
from ..pipeline.reader import LabelledDoc, sample_docs


def create_calibrate_v1() -> Callable[[Language], Language]:
    """Calibrates each classifier on the dev corpus, and then saves the pipeline as `spacy-han.ForgetCorpus.v1` does."""
    return _calibrate_and_forget


def _calibrate_and_forget(nlp: Language) -> Language:
    for component in classifiers(nlp):
        is_frozen = component.name in nlp.config["training"]["frozen_components"]
        # Our own loop sets `will_be_calibrated`, since it calibrates the model itself.
        if not is_frozen and not component.classifier.will_be_calibrated:
            _calibrate_on_dev(nlp, component)
    return forget_corpus(nlp)


def _calibrate_on_dev(nlp: Language, component: Component) -> None:
    # spaCy imports every entry point whenever it loads a model, and only training needs these.
    from .validation import DEV_TOKENS, calibrate, group_docs, predict_held_out

    config = nlp.config.interpolate()
    (corpus,) = resolve_dot_names(config, [config["training"]["dev_corpus"]])
    labelled = [row for row in sample_docs(nlp, corpus, DEV_TOKENS) if row.cats]
    rows = _new_rows(component, labelled)
    if labelled and not rows:
        warn(
            "The model learned from every dev row, so its scores on them are too good, and it is not calibrated. "
            "Give other rows as paths.dev, or use `spacy han train`, which cross-validates a small corpus."
        )
    if not rows:
        return
    space = component.space
    counts = (space.to_hard_labels(space.targets(row.cats for row in rows)) == 1).sum(0).tolist()
    if any(counts) and not lacks_most_labels(counts):
        calibrate(component, predict_held_out(nlp, component, rows)._replace(groups=group_docs(rows)))


def _new_rows(component: Component, rows: list[LabelledDoc]) -> list[LabelledDoc]:
    """Return the rows that the model did not learn from. The others would make it overconfident."""
    learned = component.classifier.provenance.learned(text_forms(row.doc.text) for row in rows).rows
    return list(compress(rows, ~learned))
