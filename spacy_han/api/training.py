"""The `train` function, which trains a classifier on labelled rows or from its labels' descriptions."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from spacy.language import Language

from ..errors import HanError, log, quietly, warn
from ..io.data import Data, read_unlabelled
from ..io.label_files import read_descriptions
from ..io.options import ReadOptions
from ..io.schema import column_named
from ..labels.rules import Rules, make_rules
from ..labels.spelling import label_key, list_labels
from ..model.branches.column_encoding import Column
from ..report.metrics import main_figures, write_metrics
from ..report.terminal import format_guesses, format_metrics
from ..scoring.measuring import measure
from ..scoring.scorer import Scorer
from ..training.better_config import GOOD_ENOUGH
from ..training.columns import check_features, read_groups, read_row_dates
from ..training.corpus import read_corpus
from ..training.corpus_checks import check_labels, suggest_rules
from ..training.folder import RunFolder
from ..training.hints import Hints
from ..training.language import TEXTS_TO_CHECK, fit_language
from ..training.plan import Request, settle_start
from ..training.recency import favour_recent_rows
from ..training.recipes import Recipe, make_recipe
from ..training.run import Prepared, Run, Trained, open_run, prepare_run, train_run
from ..training.trials import figures_to_expect
from ..training.validation import describe_abstention, set_rules
from ..training.vectors import docs_of, read_vectors
from ..training.zero_shot import describe_guesses, label_by_names, sample_unlabelled
from .calls import public_call
from .options import (
    ClassWeights,
    ConfigName,
    DateColumn,
    Dev,
    Encoders,
    FeatureColumn,
    Force,
    From,
    GivenVectors,
    GpuId,
    GroupColumn,
    LabelDescriptions,
    Lang,
    LevelSeparator,
    Metric,
    MultiLabel,
    Out,
    OutOfScope,
    Overrides,
    Precision,
    Resume,
    Seed,
    Unlabelled,
    WeightColumn,
    with_columns,
)

_HEADINGS = {
    "dev": "On the dev set, which also chose and calibrated the model:",
    "cross-validation": "By cross-validation: each row was scored by a model that had not learned from it.\n"
    "The saved model learned from every row.",
    "unseen groups": "On unseen groups: each row was scored by a model that had learned from no row of its group.",
    "later rows": "On the latest rows, scored by a model that learned only from earlier ones.\n"
    "The saved model learned from the latest too.",
}


@public_call(labels=True)
def train(
    data: object,
    *,
    out: Out = None,
    lang: Lang = None,
    config: ConfigName = None,
    dev: Dev = None,
    date_column: DateColumn = None,
    group_column: GroupColumn = None,
    feature_column: FeatureColumn = None,
    weight_column: WeightColumn = None,
    seed: Seed = None,
    overrides: Overrides = None,
    encoder: Encoders = None,
    label_descriptions: LabelDescriptions = None,
    from_: From = None,
    precision: Precision = None,
    metric: Metric = None,
    level_separator: LevelSeparator = None,
    out_of_scope: OutOfScope = None,
    vectors: GivenVectors = None,
    unlabelled: Unlabelled = None,
    class_weights: ClassWeights = False,
    multi_label: MultiLabel = False,
    gpu_id: GpuId = -1,
    force: Force = False,
    resume: Resume = False,
    options: ReadOptions,
) -> Language:
    """Train a classifier, and return its pipeline. Its held-out figures are in `nlp.meta["performance"]`.

    data: Paths, a DataFrame, an Arrow table, a Dataset, or an iterable of dicts or of (text, label) pairs.
        None starts from `label_descriptions` and `unlabelled` alone.
    """
    if vectors is not None and unlabelled is not None:
        raise HanError("`unlabelled=` is for training vectors, and `vectors=` replaces that. Give only one.")
    if from_ is not None and (config or encoder or vectors is not None):
        raise HanError(
            "With `from_=`, the model keeps its settings and vectors. Leave out `config=`, `encoder=` and `vectors=`."
        )
    uses_names = label_descriptions is not None and unlabelled is not None and from_ is None
    options = with_columns(options, feature_column, weight_column, date_column, group_column)
    rules = make_rules(metric, level_separator, out_of_scope)
    with open_run("train", out, gpu_id, force=force, resume=resume) as run:
        prepared = None
        if resume and run.folder.checkpoint.exists():
            if run.ranks.writes:
                log.info(
                    f"Resuming with {run.folder.config} and its corpus. The data and settings given now are not read."
                )
        elif run.ranks.writes:
            run.folder.claim()
            if data is None and not uses_names:
                raise HanError("Give labelled data, or for a new model both `unlabelled=` and `label_descriptions=`.")
            if data is None and any(
                option is not None
                for option in (precision, dev, date_column, group_column, feature_column, weight_column)
            ):
                raise HanError(
                    "`precision=`, `dev=` and the options about columns need labelled rows. Label some first."
                )
            recipe = make_recipe(
                config or ("few" if uses_names else None),
                lang,
                seed=seed,
                overrides=overrides,
                encoder=encoder,
                class_weights=class_weights,
                base=None if from_ is None else Scorer(from_).nlp,
                names=("alone" if data is None else "with rows") if uses_names else None,
            )
            request = Request(
                recipe,
                source="names" if data is None else "labels",
                dev=dev,
                date_column=date_column,
                group_column=group_column,
                precision=precision,
                promised=recipe.component.classifier.calibration.precision if recipe.base else None,
                descriptions=read_label_descriptions(recipe, label_descriptions, options),
                vectors=None if vectors is None else read_vectors(vectors),
            )
            options = replace(options, multi_label=multi_label or not recipe.settings.exclusive_classes)
            if data is None:
                prepared = _prepare_from_names(run, request, rules, unlabelled, options)
            else:
                prepared = _prepare_from_labels(data, run, request, rules, unlabelled, options)
        trained = train_run(run, prepared)
        model = trained.model
        nlp = run.folder.finish(model.nlp, _report(trained, run.folder)) if run.ranks.writes else model.nlp
    if resume and precision not in (None, model.classifier.calibration.precision):
        warn("A resumed run keeps the precision that it began with, if any. To set another, use `calibrate`.")
    return nlp


def read_label_descriptions(recipe: Recipe, given: object, options: ReadOptions) -> dict[str, str]:
    if given is None:
        return {}
    if not recipe.has_encoder:
        raise HanError("Only an encoder can read `label_descriptions=`. Add `config='few'`.")
    return read_descriptions(given, options.encoding)


def _prepare_from_labels(
    data: object, run: Run, request: Request, rules: Rules, unlabelled: object, options: ReadOptions
) -> Prepared:
    recipe = request.recipe
    # With unlabelled texts, a label can be learned from its description, even if no row has it.
    labels = list(request.descriptions) if unlabelled is not None else []
    schema = None
    columns: Sequence[Column] = ()
    if recipe.base:
        set_rules(recipe.component, rules)
        base = Scorer(recipe.nlp, recipe.component.name)
        rules = base.space.rules
        labels = base.labels
        schema = base.schema
        columns = base.columns
        added = [name for name in options.feature_column if not column_named(list(base.features), name, False)]
        options = replace(options, feature_column=(*base.features, *added))
    parts = {"dev": request.dev, "test": 0}  # The data's own test part is not read.
    with read_corpus(
        data, parts, options, beside=run.folder.path, rules=rules, known_labels=labels, known_schema=schema
    ) as corpus:
        check_labels(corpus)
        request = replace(request, recipe=fit_language(recipe, corpus.sample_texts(TEXTS_TO_CHECK)))
        corpus = read_groups(corpus, request.group_column, schema)
        check_features(corpus, columns)
        # Dev rows that the user chose already stand for new rows, so dates are read only on request.
        # The user chose them by giving `dev=0`, dev data, or data that has its own dev part.
        chose_dev = request.dev == 0 if isinstance(request.dev, Real) else any(item.part for item in corpus.items)
        if request.date_column is not None or not chose_dev:
            corpus = read_row_dates(corpus, request.date_column, schema)
        if not recipe.base:
            suggest_rules(corpus)
        hints = Hints(corpus)
        if request.group_column is None and not corpus.schema.group and not chose_dev:
            hints.suggest_groups()
        if not corpus.schema.features:
            hints.suggest_features()
        corpus = favour_recent_rows(corpus)
        request = replace(request, recipe=settle_start(request, corpus))
        if unlabelled is not None:
            request = _with_unlabelled(request, read_unlabelled(unlabelled, None, corpus.schema))
        keys = set(map(label_key, corpus.labels))
        if unused := [label for label in request.descriptions if label_key(label) not in keys and unlabelled is None]:
            warn(
                f"These labels have a description, but no row has them: {list_labels(unused)}. "
                "With `unlabelled=`, the model can predict them too."
            )
        return prepare_run(run, request, corpus)


def _with_unlabelled(request: Request, texts: Data) -> Request:
    """Add unlabelled texts to the request: a sample for the encoder branch and rehearsal, and all for word2vec."""
    recipe = request.recipe
    if recipe.has_encoder or recipe.base:
        request = replace(request, unlabelled=sample_unlabelled(texts))
    if recipe.is_pretrained:
        if not request.unlabelled:
            warn(
                "The pretrained network needs no word vectors, so `unlabelled=` is not used. "
                "An encoder can learn from those texts: add `config='few'`."
            )
    elif not recipe.base and recipe.settings.word2vec_width():
        request = replace(request, more_text=docs_of(recipe.nlp, texts))
    elif not request.unlabelled:
        raise HanError("This config's embedding takes no word2vec vectors. Leave out `unlabelled=`.")
    return request


def _prepare_from_names(run: Run, request: Request, rules: Rules, unlabelled: object, options: ReadOptions) -> Prepared:
    """Prepare a run with no labelled rows: the encoders label the texts, and the model learns from their guesses."""
    texts = read_unlabelled(unlabelled, options, None)
    request = replace(request, unlabelled=sample_unlabelled(texts))
    request = replace(request, recipe=fit_language(request.recipe, request.unlabelled[:TEXTS_TO_CHECK]))
    rows = label_by_names(request, rules, options.multi_label)
    guess_options = ReadOptions(multi_label=options.multi_label)
    with quietly(), read_corpus(rows, {}, guess_options, beside=run.folder.path, rules=rules) as corpus:
        corpus = replace(corpus, schema=texts.schema)
        return prepare_run(run, request, corpus)


def _report(trained: Trained, folder: RunFolder) -> dict[str, Any]:
    """Write and show the run's report, and return its main figures."""
    plan, model, later, _, metrics, progress = trained
    saved = None if folder.temporary else folder.best
    if plan.source == "names":
        texts = [record.text for record in Data(folder.parts["train"], ReadOptions(), labelled=False)]
        guesses = describe_guesses(model, texts)
        folder.outputs.write_json(folder.guesses, guesses)
        log.info(f"\n{format_guesses(guesses)}")
        return {}
    if not plan.validation:
        log.info("\nNo row was held out, so measure the model on other data.")
        describe_abstention(model.classifier, saved)
        return {}
    if metrics is None:
        held_out = [path for part, path in folder.parts.items() if part != "train" and path.exists()]
        metrics = measure(model, Data(held_out, ReadOptions(), model.schema, labelled=True)).metrics
        metrics["alone"] = progress.best_alone
        metrics = figures_to_expect(model.component, plan, metrics, later)
    name = str(saved or "the new model")
    metrics |= {"model": model.identity | {"name": name}, "data": plan.data, "measured_on_training_rows": False}
    metrics |= {"duplicates": plan.duplicates, "steps": progress.steps, "best_step": progress.best_steps}
    write_metrics(folder.outputs, folder.metrics, metrics)
    log.info(f"\n{_HEADINGS[metrics['method']]}\n\n{format_metrics(metrics, brief=True)}")
    describe_abstention(model.classifier, saved)
    if plan.better_config and metrics["accuracy"] < GOOD_ENOUGH:
        log.info(plan.better_config)
    return main_figures(metrics)
