"""The work of the commands that stand before and after plain `spacy train`. Only the commands are public."""

import math
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Config

from .._util.files import locked
from ..decisions.calibration import Calibration
from ..decisions.confidence import NEVER
from ..decisions.held_out import HeldOut
from ..decisions.mixing import Fit
from ..errors import HanError, log
from ..io.data import read_unlabelled
from ..io.docbins import holds_docbins
from ..io.options import ReadOptions
from ..io.outputs import Outputs
from ..labels.rules import NO_RULES, Rules, make_rules
from ..model.embeddings import characters, words
from ..model.starting_point import TEXTS_TO_JUDGE_BY
from ..pipeline.components import classifiers
from ..pipeline.reader import DocBinCorpus, survey
from ..report.metrics import main_figures
from ..scoring.scorer import Scorer
from ..text.own_tokens import OwnTokens
from ..text.tokens import Tokens
from ..training.columns import check_features, read_groups, read_row_dates
from ..training.convert import write_docbins
from ..training.corpus import read_corpus
from ..training.corpus_checks import check_labels, describe_split
from ..training.hints import Hints
from ..training.language import TEXTS_TO_CHECK, check_script
from ..training.packaging import build_wheel
from ..training.recipes import blank_pipeline, load_config, make_recipe, reads_own_tokens, reads_vectors
from ..training.split import shares_of, split_corpus
from ..training.validation import (
    calibrate_on_rows,
    describe_abstention,
    explain_shortfall,
    measure_held_out,
    save_calibration,
    set_rules,
)
from ..training.vectors import docs_of, sample_docbins, save_vectors, train_vectors
from .calls import public_call
from .options import (
    ComponentName,
    ConfigName,
    DateColumn,
    Dev,
    FeatureColumn,
    Force,
    GpuId,
    GroupColumn,
    Lang,
    LevelSeparator,
    Metric,
    MultiLabel,
    Option,
    OutOfScope,
    Precision,
    Seed,
    Test,
    WeightColumn,
    with_columns,
)


@public_call(labels=True)
def convert(
    data: list[Path],
    out: Path,
    *,
    lang: Lang = None,
    dev: Dev = None,
    test: Test = None,
    date_column: DateColumn = None,
    group_column: GroupColumn = None,
    feature_column: FeatureColumn = None,
    weight_column: WeightColumn = None,
    config: ConfigName = None,
    multi_label: MultiLabel = False,
    seed: Seed = None,
    force: Force = False,
    options: ReadOptions,
) -> None:
    options = with_columns(options, feature_column, weight_column, date_column, group_column)
    nlp = blank_pipeline(load_config(config, lang, {}))
    parts = {"dev": dev, "test": test}
    paths = {part: out / f"{part}.spacy" for part in ("train", *parts)}
    outputs = Outputs("convert", force=force)
    with read_corpus(data, parts, replace(options, multi_label=multi_label), beside=out) as corpus:
        check_labels(corpus)
        check_script(str(nlp.lang), corpus.sample_texts(TEXTS_TO_CHECK))
        shares = shares_of(corpus, parts)
        corpus = read_groups(corpus, group_column or None)
        if shares:
            corpus = read_row_dates(corpus, date_column or None)
        if shares and not group_column:
            Hints(corpus).suggest_groups()
        if encoding := check_features(corpus):
            log.info(encoding)
        split = split_corpus(corpus, shares, seed or 0, by_date=True)
        if not split.is_by_date:
            corpus = corpus.with_dates(None, None)
        outputs.protect(corpus.paths)
        for path in paths.values():
            outputs.claim(path, folder=True)
        describe_split(corpus, split)
        write_docbins(corpus, split, nlp, paths, outputs, seed or 0)


@public_call(labels=False)
def make_vectors(
    data: list[Path],
    out: Path,
    *,
    lang: Lang = None,
    config: ConfigName = None,
    width: Annotated[int | None, Option("Default: 200, or 256 for zh.", least=1)] = None,
    trainer: Annotated[str, Option("builtin, or gensim for its Word2Vec.")] = "builtin",
    seed: Seed = None,
    workers: Annotated[int, Option("More is faster, but then a seed no longer fixes the result.", least=1)] = 1,
    if_needed: Annotated[bool, Option("Train none if the config reads none, or if its network is pretrained.")] = False,
    force: Force = False,
    options: ReadOptions,
) -> None:
    loaded_config = load_config(config, lang, {})
    nlp = blank_pipeline(loaded_config)
    outputs = Outputs("vectors", force=force)
    outputs.protect(data)
    outputs.claim(out, folder=True)
    # `records` is None for the DocBins that `convert` wrote, whose Docs are read as they are.
    records = None if len(data) == 1 and holds_docbins(data[0]) else read_unlabelled(data, options, None)
    docs = sample_docbins(nlp, data[0]) if records is None else docs_of(nlp, records)
    if if_needed:
        rows = survey(nlp, DocBinCorpus(data[0], part="train")).lengths if records is None else records
        documents = sum(1 for _ in rows)
        first_docs = list(islice(docs, TEXTS_TO_JUDGE_BY))
        docs = chain(first_docs, docs)
        if not _needs_vectors(loaded_config, first_docs, documents):
            with outputs.writing(out, folder=True) as draft:  # Earlier vectors would be trained with, if they stayed.
                draft.mkdir(exist_ok=True)
            return log.info("The model will not start from word vectors, so none are trained.")
    width = width or (characters.DEFAULT_WIDTH if nlp.lang == "zh" else words.DEFAULT_WIDTH)
    token_type = OwnTokens if reads_own_tokens(loaded_config) else Tokens
    vectors = train_vectors(
        docs, str(nlp.lang), token_type, out, width=width, seed=seed or 0, workers=workers, trainer=trainer
    )
    save_vectors(str(nlp.lang), vectors, out, outputs)
    log.info(f"Wrote {len(vectors.words):,} vectors, {width} wide, to {out}")


def _needs_vectors(config: Config, sample: list[Doc], documents: int) -> bool:
    if not reads_vectors(config):
        return False
    start = make_recipe(config, None).choose_start([doc.text for doc in sample if len(doc)], documents, False)
    if start.message:
        log.info(start.message)
    return start.network is None


@public_call(labels=True)
def recalibrate(
    model: Path,
    data: list[Path],
    *,
    precision: Precision = None,
    metric: Metric = None,
    level_separator: LevelSeparator = None,
    out_of_scope: OutOfScope = None,
    force: Annotated[bool, Option("Save it even if it cannot reach the precision, and so decides nothing.")] = False,
    component: ComponentName = None,
    gpu_id: GpuId = -1,
    options: ReadOptions,
) -> None:
    rules = make_rules(metric, level_separator, out_of_scope)
    with locked(model, f"Another command is writing {model}. Wait for it.") if model.is_dir() else nullcontext():
        scorer = Scorer(model, component, gpu_id)
        classifier = scorer.classifier
        performance = None
        if data:
            set_rules(scorer.component, rules)
            scorer.space.rules.check(scorer.labels, scorer.exclusive)
            records = scorer.read(data, options, labelled=True, part="dev")
            records.finish_pass(sum(1 for _ in records))
            fit, held_out = calibrate_on_rows(scorer, records, precision, records.name)
            # A pipeline's meta has room for only its first classifier's figures.
            if classifiers(scorer.nlp)[0] == scorer.component:
                performance = _performance(scorer, held_out, fit)
        else:
            classifier.calibration = _with_precision(classifier.calibration, model, precision, rules)
        abstention = classifier.calibration.abstention
        if abstention and abstention.threshold >= NEVER and not force:
            problem, cure = explain_shortfall(classifier.calibration, model, data)
            raise HanError(
                f"{problem}, so {model} is unchanged. `force=True` saves a model that decides nothing. {cure}"
            )
        save_calibration(scorer.component, model, performance)
    describe_abstention(classifier, model)
    log.info(f"Calibrated {model}: {fit}" if data else f"Calibrated {model}, from the held-out scores that it kept.")


def _with_precision(calibration: Calibration, model: Path, precision: float | None, rules: Rules) -> Calibration:
    """Return the calibration with a threshold for `precision`, fitted to the held-out scores that it kept."""
    cure = "Give a file of labelled rows that the model did not learn from."
    if precision is None or rules != NO_RULES:
        raise HanError(f"With no file, only `precision=` can be set, and it must be given. {cure}")
    if calibration.kept is None:
        raise HanError(f"{model} has kept no held-out scores, so it cannot prove a precision by itself. {cure}")
    return calibration.with_precision(precision)


def _performance(scorer: Scorer, held_out: HeldOut, fit: Fit) -> dict[str, Any]:
    """Return the figures for `meta["performance"]`, with new values for any that `spacy train` left there too."""
    earlier = scorer.nlp.meta.get("performance", {})
    metrics = measure_held_out(scorer.component, held_out) | {
        "method": "unseen groups" if held_out.by_column else "dev"
    }
    # Figures such as "later_accuracy" came from the training run's trial, and no longer hold.
    performance = {name: value for name, value in earlier.items() if not name.endswith("_accuracy")}
    performance |= main_figures(metrics)
    # Only a model from `spacy train` has "cats_score". Such figures come from the pipe's own scorer.
    if "cats_score" not in earlier:
        return performance
    prediction, targets, *_ = held_out.rows(scorer.space.are_exact(held_out.targets))
    scores = scorer.classifier.calibration.decide(scorer.space, prediction).scores
    examples = []
    # A negative target marks a row whose label the model lacks, and NaN marks a label that is unknown.
    for row_scores, truths in zip(scores.tolist(), scorer.space.to_hard_labels(targets).clip(0).tolist()):
        example = Example(Doc(scorer.nlp.vocab), Doc(scorer.nlp.vocab))
        example.predicted.cats = dict(zip(scorer.labels, row_scores))
        example.reference.cats = {label: truth for label, truth in zip(scorer.labels, truths) if not math.isnan(truth)}
        examples.append(example)
    return performance | scorer.component.pipe.score(examples) | {"cats_likelihood": math.exp(-fit.loss)}


@public_call(labels=False)
def make_wheel(
    model: Path,
    out: Path,
    *,
    name: Annotated[str, Option("The package is called LANG_NAME.")] = "han",
    version: Annotated[str | None, Option("Default: the pipeline's own.")] = None,
    force: Force = False,
    component: ComponentName = None,
) -> None:
    nlp = Scorer(model, component).nlp
    loads_as, wheel = build_wheel(nlp, model, out, name, version, Outputs("package", force=force))
    log.info(f'Install it beside spacy-han with: pip install {wheel}\nThen load it with: spacy.load("{loads_as}")')
