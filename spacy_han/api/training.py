"""`train`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import srsly
from spacy.language import Language

from ..errors import HanError, log, warn
from ..io.options import ReadOptions
from ..pipeline.loading import Model
from ..report.metrics import write_metrics
from ..report.terminal import format_metrics
from ..scoring.measuring import measure
from ..scoring.scorer import Scorer
from ..training import preparation
from ..training.calibrating import check_precision, describe_abstention
from ..training.folder import RunFolder
from ..training.opening import make_plan, open_run
from ..training.ranks import Ranks
from ..training.run import train_in
from .boundary import public_call

_HEADINGS = {
    "dev": "On the dev set, which also chose and calibrated the model:",
    "cross-validation": "By cross-validation: each row was scored by a model that had not learned from it.\n"
    "The saved model learned from every row.",
}


@public_call(labels=True)
def train(
    data: Any,
    *,
    out: str | os.PathLike | None = None,
    lang: str | None = None,
    config: str | os.PathLike | Mapping | None = None,
    dev: Any = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    encoder: str | os.PathLike | Sequence[str | os.PathLike] | None = None,
    label_descriptions: Any = None,
    from_: Model | None = None,
    precision: float | None = None,
    vectors: str | os.PathLike | None = None,
    unlabelled: Any = None,
    class_weights: bool = False,
    multi_label: bool = False,
    gpu_id: int = -1,
    force: bool = False,
    resume: bool = False,
    options: ReadOptions,
) -> Language:
    """Train a classifier, and return its pipeline. Its held-out figures are in `nlp.meta["performance"]`.

    data: Paths, a DataFrame, an Arrow table, a Dataset, or an iterable of dicts or of (text, label) pairs.
    out: A folder for the corpus, the checkpoint and `model-best`. Without it, nothing stays on disk.
    lang: The language's code. By default the config's, or "en".
    config: A shipped config's name, a file or a `Config`. By default "han", or "bilstm" for Chinese.
    dev: Dev data, or the share of `data` to hold out. By default 0.1, but a small corpus is cross-validated.
    seed: For the split, the vectors and training.
    overrides: Config settings by dotted name, such as {"training.dropout": 0.2}.
    encoder: Hugging Face names or folders for the encoder branch. Alone, it implies the config "few".
    label_descriptions: A dict or a table of what each label means, for the encoder branch.
    from_: A trained model to continue from. It is not changed.
    precision: Stores a threshold, from which `doc._.decision` is right at least this often.
    vectors: A word2vec or GloVe file, or a spaCy pipeline, in place of training vectors.
    unlabelled: More text to train vectors on.
    class_weights: Whether to give rare labels more weight.
    multi_label: Whether to use `textcat_multilabel`, whatever the rows show.
    force: Whether to replace an earlier model in `out`.
    resume: Whether to continue from the last checkpoint in `out`.
    """
    if vectors and unlabelled is not None:
        raise HanError("`unlabelled=` is for training vectors, and `vectors=` replaces that. Give only one.")
    if from_ is not None and (config or encoder or vectors or unlabelled is not None):
        raise HanError(
            "With `from_=`, the model keeps its own settings and vectors. "
            "Leave out `config=`, `encoder=`, `vectors=` and `unlabelled=`."
        )
    check_precision(precision)
    with open_run(out, gpu_id, resume=resume) as (folder, ranks, gpu_id):
        if ranks.writes and folder.resumes(force=force, resume=resume):
            log.info(f"Resuming with {folder.config} and its corpus. The data and settings given now are not read.")
        elif ranks.writes:
            plan = make_plan(config, lang, seed, overrides, encoder=encoder, class_weights=class_weights, base=from_)
            options = Scorer(plan.base).with_model_schema(options) if plan.base else options
            if label_descriptions is not None:
                plan.describe_labels(label_descriptions, options)
            more_text = None if unlabelled is None else preparation.read_unlabelled(plan, unlabelled, options)
            if vectors:
                preparation.use_given_vectors(plan, folder, vectors)
            preparation.write_corpus(plan, folder, data, dev, options, multi_label)
            preparation.add_word2vec(plan, folder, more_text)
            folder.save_config(plan.config)
        ranks.from_writer()
        component = train_in(folder, ranks, gpu_id, precision)
        scorer = Scorer(folder.best, component)
        if resume and precision not in (None, getattr(scorer.classifier.calibration.abstention, "precision", None)):
            warn("A resumed run keeps the precision that it began with, if any. To set another, use `calibrate`.")
        return _finish(scorer, folder, ranks)


def _finish(scorer: Scorer, folder: RunFolder, ranks: Ranks) -> Language:
    if not ranks.writes:
        return scorer.nlp
    if folder.validation(scorer.nlp.config) == "dev":
        metrics = measure(scorer, scorer.read(folder.dev, ReadOptions(), labelled=True)).metrics
        write_metrics(folder.metrics, metrics | {"method": "dev"})
    performance = {}
    if folder.metrics.exists():
        metrics = srsly.read_json(folder.metrics)
        performance = {
            name: metrics[name] for name in ("accuracy", "accuracy_interval", "micro_f1", "macro_f1", "method")
        }
        log.info(f"\n{_HEADINGS[metrics['method']]}\n{format_metrics(metrics)}\n")
    else:
        log.info("\nEvery row went into training, so measure the model on other data.")
    describe_abstention(scorer.classifier)
    return folder.hand_over(scorer.nlp, performance)
