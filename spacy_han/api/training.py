"""`train`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import srsly
from spacy.language import Language

from .._util.files import write_json
from ..errors import HanError, log, warn
from ..io.data import Data
from ..io.options import ReadOptions
from ..labels.rules import make_rules
from ..pipeline.loading import Model
from ..report.metrics import write_metrics
from ..report.terminal import format_guesses, format_metrics
from ..scoring.measuring import measure
from ..scoring.scorer import Scorer
from ..training import preparation
from ..training.calibrating import check_precision, describe_abstention
from ..training.folder import RunFolder
from ..training.naming import describe_guesses, label_by_names, read_pile
from ..training.opening import make_plan, open_run
from ..training.preparation import Plan
from ..training.recalibration import set_rules
from ..training.run import train_in
from ..training.vectors import read_docs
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
    metric: str | None = None,
    level_separator: str | None = None,
    out_of_scope: str | None = None,
    vectors: Any = None,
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
        None starts from `label_descriptions` and `unlabelled` alone.
    out: A folder for the corpus, the checkpoint and `model-best`. Without it, nothing stays on disk.
    lang: The language's code. By default the config's, or "en".
    config: A shipped config's name, a file or a `Config`. By default "han", or "bilstm" for Chinese.
    dev: Dev data, or the share of `data` to hold out. By default 0.1, but a small corpus is cross-validated.
    seed: For the split, the vectors and training.
    overrides: Config settings by dotted name, such as {"training.dropout": 0.2}.
    encoder: Hugging Face names or folders for the encoder branch. Alone, it implies the config "few".
    label_descriptions: A list of names, or a dict or a table of what each label means, for the encoder branch.
    from_: A trained model to continue from. It is not changed.
    precision: Stores a threshold, from which `doc._.decision` is right at least this often.
    metric: What decisions should be best at: "accuracy", "micro_f1", "macro_f1", or "mae" for ratings.
    level_separator: What parts the levels of labels that form a tree, such as ">".
    out_of_scope: The label of rows that belong to no label. With `precision`, the model learns to refuse them.
    vectors: A word2vec, GloVe or fastText file, gensim's `KeyedVectors` or a spaCy pipeline, in place of training them.
    unlabelled: More text, for the vectors and the encoder branch. With `from_`, it keeps the old labels alive.
    class_weights: Whether to give rare labels more weight.
    multi_label: Whether to use `textcat_multilabel`, whatever the rows show.
    force: Whether to replace an earlier model in `out`.
    resume: Whether to continue from the last checkpoint in `out`.
    """
    if vectors is not None and unlabelled is not None:
        raise HanError("`unlabelled=` is for training vectors, and `vectors=` replaces that. Give only one.")
    if from_ is not None and (config or encoder or vectors is not None):
        raise HanError(
            "With `from_=`, the model keeps its settings and vectors. Leave out `config=`, `encoder=` and `vectors=`."
        )
    check_precision(precision)
    rules, has_names = make_rules(metric, level_separator, out_of_scope), label_descriptions is not None
    if data is None and not resume:
        if unlabelled is None or not has_names or from_ is not None:
            raise HanError("Give labelled data, or for a new model both `unlabelled=` and `label_descriptions=`.")
        if precision is not None or dev is not None:
            raise HanError("`precision=` and `dev=` need labelled rows to train on. Label some first.")
    config = config or ("few" if has_names and unlabelled is not None and from_ is None else None)
    with open_run(out, gpu_id, resume=resume) as (folder, ranks, gpu_id):
        if ranks.writes and folder.resumes(force=force, resume=resume):
            log.info(f"Resuming with {folder.config} and its corpus. The data and settings given now are not read.")
        elif ranks.writes:
            plan = make_plan(config, lang, seed, overrides, encoder=encoder, class_weights=class_weights, base=from_)
            plan.rules, plan.precision = rules, precision
            if plan.base:
                base = set_rules(Scorer(plan.tokenizer), rules)
                options, plan.rules = base.with_model_schema(options), base.space.rules
            if has_names:
                plan.describe_labels(label_descriptions, options)
            _prepare(plan, folder, data, dev, unlabelled, vectors, options, multi_label)
        ranks.from_writer()
        component = train_in(folder, ranks, gpu_id, precision)
        scorer = Scorer(folder.best, component)
        if resume and precision not in (None, getattr(scorer.classifier.calibration.abstention, "precision", None)):
            warn("A resumed run keeps the precision that it began with, if any. To set another, use `calibrate`.")
        return _finish(scorer, folder) if ranks.writes else scorer.nlp


def _prepare(
    plan: Plan,
    folder: RunFolder,
    data: Any,
    dev: Any,
    unlabelled: Any,
    vectors: Any,
    options: ReadOptions,
    multi_label: bool,
) -> None:
    more_text, reading = None, options.keywords()
    if unlabelled is not None:
        # The unlabelled data need not have the labelled data's columns.
        own = options if data is None else ReadOptions(encoding=options.encoding).remembering(reading)
        unlabelled = list(unlabelled) if isinstance(unlabelled, Iterator) and plan.encoder else unlabelled
        plan.pile = read_pile(unlabelled, own) if plan.encoder or plan.base else None
        if not plan.pile and plan.settings.word2vec_width() is None:
            raise HanError("This config's embedding takes no word2vec vectors. Leave out `unlabelled=`.")
        more_text = None if plan.base or data is None else read_docs(plan.tokenizer, unlabelled, own)
    if vectors is not None:
        preparation.use_given_vectors(plan, folder, vectors)
    if data is None:
        preparation.write_guesses(plan, folder, label_by_names(plan, multi_label), reading, multi_label)
    else:
        preparation.write_corpus(plan, folder, data, dev, options, multi_label)
    preparation.add_word2vec(plan, folder, more_text)
    folder.save_config(plan.config)


def _finish(scorer: Scorer, folder: RunFolder) -> Language:
    if folder.has_only_guesses(scorer.nlp.config):
        report = describe_guesses(scorer, [record.text for record in Data(folder.train, ReadOptions(), labelled=False)])
        write_json(folder.guesses, report)
        log.info(f"\n{format_guesses(report)}")
        return folder.hand_over(scorer.nlp, {})
    if folder.validation(scorer.nlp.config) == "dev":
        held_out = [path for path in (folder.dev, folder.outside) if path.exists()]
        metrics = measure(scorer, scorer.read(held_out, ReadOptions(), labelled=True)).metrics
        write_metrics(folder.metrics, metrics | {"method": "dev"})
    performance = {}
    if folder.metrics.exists():
        metrics = {"confused_pairs": [], "never_predicted": [], "metric": None} | srsly.read_json(folder.metrics)
        performance = {
            name: metrics[name] for name in ("accuracy", "accuracy_interval", "micro_f1", "macro_f1", "method")
        }
        rest = "" if folder.temporary else f" Every figure is in {folder.metrics}."
        log.info(f"\n{_HEADINGS[metrics['method']]}{rest}\n{format_metrics(metrics, brief=True)}")
    else:
        log.info("\nEvery row went into training, so measure the model on other data.")
    describe_abstention(scorer.classifier)
    return folder.hand_over(scorer.nlp, performance)
