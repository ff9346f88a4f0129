"""A second model, which shows how the run's own would do on rows that its validation cannot show.

The run's model must learn from the latest rows, since they are most like the next. So another model learns from the
earlier ones, and is measured on the latest. `audit` uses such models for its folds.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from ..decisions.held_out import Trial
from ..decisions.splitter import latest_rows
from ..errors import log, quietly
from ..io.outputs import Outputs
from ..labels.spelling import list_labels
from ..pipeline.components import Component, find_classifier
from ..pipeline.reader import DocBinCorpus
from ..report.metrics import Metrics, is_worse
from .convert import write_docbins
from .corpus import Corpus
from .folder import RunFolder
from .holding_out import fit_and_score
from .initialization import start_pipeline
from .plan import Plan, Request, already_learned
from .recipes import Recipe, classifier_name
from .rehearsal import balance_labels
from .split import Split
from .validation import calibrate, measure_held_out

_SHARE = 0.2
_FEWEST_ROWS = 20
_LARGEST_SHARE = 0.6
# Beside a dev set, the best step of a run is seldom much better than the middle one.
_SHARE_OF_STEPS = 0.45
_CHARACTERS_SCORED = 8_000_000


class TrialRows(NamedTuple):
    unlearned: np.ndarray
    """[rows] A mask of the rows that the trial's model does not learn from."""
    scored: np.ndarray
    """The indexes of the unlearned rows that the trial's model is measured on."""


def choose_later_rows(request: Request, corpus: Corpus) -> TrialRows | None:
    """Choose the latest rows for a trial, or return None if there are no dates or the rows do not allow one.

    Rows of a label that no earlier row has are not scored, since they say nothing of a model that learns it.
    """
    if corpus.dates is None:
        return None
    recipe = request.recipe
    # The main rows are those that the data did not put in a dev or test set.
    is_main = np.array([item.part is None for item in corpus.items])
    is_new = ~already_learned(recipe, corpus)
    latest = latest_rows(np.where(is_main, corpus.dates, np.datetime64("NaT")), corpus.near_copies, _SHARE) & is_main
    earlier = {label for item, is_early in zip(corpus.items, is_main & ~latest) if is_early for label in item.true}
    unknown = set(corpus.named_labels) - earlier - set(recipe.component.labels)
    scored = latest & is_new & [unknown.isdisjoint(item.true) for item in corpus.items]
    classes = set(corpus.labels)
    # This is False for a row that is out of scope, or has only the parent of some labels.
    has_class = np.array([classes.issuperset(item.true) for item in corpus.items])
    is_enough = (scored & has_class).sum() >= _FEWEST_ROWS and (has_class & is_main & ~latest).any()
    if not is_enough or latest.sum() > _LARGEST_SHARE * is_main.sum():
        log.info("The latest rows are not measured apart: too few of them are new, and have the earlier rows' labels.")
        return None
    start = np.nanmin(corpus.dates[latest]).astype("datetime64[D]")
    log.info(f"A second model learns from the rows before {start}, and is tested on {scored.sum():,} since.")
    if arrived := [label for label in corpus.labels if label in unknown]:
        log.info(f"It is not tested on labels that no earlier row has: {list_labels(arrived)}")
    return TrialRows(latest & is_new, _sample(corpus, scored))


def _sample(corpus: Corpus, mask: np.ndarray) -> np.ndarray:
    """Return the indexes of the masked rows, or of a random sample if scoring them all would take too long."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(mask))
    characters = np.cumsum([corpus.items[row].characters for row in rows])
    return np.sort(rows[: np.searchsorted(characters, _CHARACTERS_SCORED) + 1])


def run_trial(rows: TrialRows, recipe: Recipe, corpus: Corpus, split: Split, folder: RunFolder, gpu_id: int) -> Trial:
    """Train a second model by the folder's own config and vectors, but without some rows, and score those."""
    plan, config = folder.load()
    parts = [None if is_unlearned else part for part, is_unlearned in zip(split.parts, rows.unlearned)]
    dev = _sample(corpus, np.array([part == "dev" for part in parts]))
    with TemporaryDirectory(dir=folder.corpus) as temporary, quietly():
        path = Path(temporary, "train.spacy")
        outputs = Outputs("train", force=True)
        write_docbins(corpus, Split(parts, corpus.near_copies), recipe.nlp, {"train": path}, outputs, recipe.seed)
        config["paths"]["train"] = str(path)
        nlp = start_pipeline(config, plan, gpu_id)
        component = find_classifier(nlp, classifier_name(config))
        component.classifier.calibration = component.classifier.calibration.with_target(None, plan.rules)
        if plan.rehearsal:
            balance_labels(nlp, component, plan.rehearsal)
        docs = (corpus.labelled_doc(nlp, corpus.items[row], corpus.near_copies) for row in (*dev, *rows.scored))
        scored = fit_and_score(
            nlp, component, DocBinCorpus(path), 1 if plan.saves_last_step_only else _SHARE_OF_STEPS, docs
        )
    is_dev = np.arange(len(scored.targets)) < len(dev)
    mix = calibrate(component, scored.rows(is_dev)).mix if len(dev) else None
    shares = nlp.meta["trained"]["label_shares"] if "trained" in nlp.meta else None
    return Trial(scored.rows(~is_dev), mix, shares and np.array(list(shares.values())))


def figures_to_expect(component: Component, plan: Plan, validated: Metrics, later: Trial | None) -> Metrics:
    """Return the figures of the run's validation, or those of the latest rows if the data changes over time.

    The data counts as changing if the latest rows score worse, or if recent rows were worth more weight and there is no
    column of groups. After a trial, both accuracies are included.
    """
    metrics = validated | {"method": "unseen groups" if plan.group_column else plan.validation}
    if later is None:
        return metrics
    latest = measure_held_out(component, later.as_of(component.classifier.calibration.mix))
    if is_worse(latest, validated) or plan.favours_recent and not plan.group_column:
        metrics = latest | {"method": "later rows"}
    usual = "groups_accuracy" if plan.group_column else "shuffled_accuracy"
    return metrics | {"later_accuracy": latest["accuracy"], usual: validated["accuracy"]}
