"""A second model, which shows how the run's own would do on rows that its validation cannot show.

The run's model must learn from the latest rows, since they are most like the next. So another model learns from the
earlier ones, and is measured on the latest. Likewise, beside unseen groups, one is measured on shuffled rows.
"""

import math
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .._util.progress import progress_bar
from ..decisions.held_out import HeldOut, Trial
from ..decisions.splitter import latest_rows
from ..errors import log, quietly
from ..io.outputs import Outputs
from ..pipeline.components import Component, find_classifier
from ..pipeline.reader import DocBinCorpus, sample_docs
from ..report.metrics import Metrics, is_worse
from .convert import write_docbins
from .corpus import Corpus
from .folder import RunFolder
from .initialization import continue_from_base, initialize
from .loop import count_steps, resolve_training, stream_batches, take_steps
from .plan import Plan, Request, TrialName, already_learned
from .ranks import Ranks
from .recipes import Recipe, classifier_name
from .rehearsal import balance_labels
from .split import Split, splitter_of
from .validation import DEV_TOKENS, calibrate, group_docs, measure_held_out, predict_held_out

_SHARE = 0.2
_FEWEST_ROWS = 20
_LARGEST_SHARE = 0.6
# Beside a dev set, the best step of a run is seldom much better than the middle one.
_SHARE_OF_STEPS = 0.45


def choose_trials(request: Request, corpus: Corpus) -> dict[TrialName, np.ndarray]:
    """The rows that each one holds out."""
    is_own = np.array([item.part is None for item in corpus.items])
    is_new = ~already_learned(request.recipe, corpus)
    trials: dict[TrialName, np.ndarray] = {}
    if corpus.dates is not None:
        latest = latest_rows(np.where(is_own, corpus.dates, np.datetime64("NaT")), corpus.near_copies, _SHARE) & is_own
        if (latest & is_new).sum() >= _FEWEST_ROWS and latest.sum() <= _LARGEST_SHARE * is_own.sum():
            trials["later"] = latest & is_new
            start = np.nanmin(corpus.dates[latest]).astype("datetime64[D]")
            log.info(
                f"A second model learns from the rows before {start}, "
                f"and is tested on the {trials['later'].sum():,} since."
            )
        else:
            log.info("There are too few new rows or different dates to measure the latest rows apart.")
    if corpus.schema.group:
        rows = np.flatnonzero(is_own & is_new).tolist()
        drawn = splitter_of(corpus, rows, corpus.near_copies).hold_out({"held out": _SHARE}, request.recipe.seed)
        shuffled = np.zeros(len(is_own), bool)
        shuffled[rows] = np.array(drawn) != "train"
        trials |= {"shuffled": shuffled} if shuffled.any() else {}
    return trials


def run_trial(
    name: TrialName, rows: np.ndarray, recipe: Recipe, corpus: Corpus, split: Split, folder: RunFolder, gpu_id: int
) -> None:
    """Trains by the folder's own config and vectors, but without the masked `rows`. The folder keeps their scores."""
    plan, config = folder.load()
    parts = ["held out" if is_held else part for part, is_held in zip(split.parts, rows)]
    with TemporaryDirectory(dir=folder.corpus) as temporary, quietly():
        paths = {part: Path(temporary, f"{i}.spacy") for i, part in enumerate(["train", "dev", "held out"])}
        outputs = Outputs("train", force=True)
        write_docbins(corpus, Split(parts, corpus.near_copies), recipe.nlp, paths, outputs, recipe.seed)
        config["paths"]["train"] = str(paths["train"])
        nlp = continue_from_base(config) if plan.continues else initialize(config, gpu_id)
        component = find_classifier(nlp, classifier_name(config))
        component.classifier.calibration = component.classifier.calibration.asking(None, plan.rules)
        if plan.rehearsal:
            balance_labels(nlp, component, plan.rehearsal)
        training = resolve_training(nlp)
        steps = math.ceil(count_steps(nlp, training) * (1 if plan.is_brief else _SHARE_OF_STEPS))
        batches = stream_batches(nlp, training["train_corpus"], training["batcher"], training["seed"] or 0, Ranks(), 0)
        for _ in progress_bar(
            "Measuring", "steps", islice(take_steps(nlp, training, batches, Ranks()), steps), total=steps
        ):
            pass

        def predict(part: str) -> HeldOut:
            docs = list(sample_docs(nlp, DocBinCorpus(paths[part]), DEV_TOKENS))
            return predict_held_out(nlp, component, docs, group_docs(docs))

        with nlp.use_params(training["optimizer"].averages):
            mix = calibrate(component, predict("dev")).mix if "dev" in parts else None
            folder.save_trial(name, Trial(predict("held out"), mix))


def figures_to_expect(
    component: Component, plan: Plan, validated: Metrics, trials: Mapping[TrialName, Trial]
) -> Metrics:
    """Those of the run's validation, unless the latest rows did worse. The other accuracies stand beside them."""
    mix = component.classifier.calibration.mix
    found = {name: measure_held_out(component, trial.as_of(mix)) for name, trial in trials.items()}
    metrics = validated | {"method": "unseen groups" if plan.group_column else plan.validation}
    beside = {f"{name}_accuracy": own["accuracy"] for name, own in found.items()}
    if "later" in found:
        beside["groups_accuracy" if plan.group_column else "shuffled_accuracy"] = validated["accuracy"]
        if is_worse(found["later"], validated):
            metrics = found["later"] | {"method": "later rows"}
    return metrics | beside
