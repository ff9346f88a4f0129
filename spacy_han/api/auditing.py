"""The `audit` function, which finds the rows whose labels are most likely wrong."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np

from .._util.progress import progress_bar
from ..errors import HanError, log, quietly, warn
from ..explanation.explanations import explain_many
from ..io.data import Data
from ..io.options import ReadOptions
from ..io.outputs import Outputs
from ..io.records import Record, as_rows
from ..io.results import Results
from ..io.tables import list_places
from ..model.branches.encoder_cache import while_training
from ..pipeline.reader import DocBinCorpus
from ..report.phrases import ReadableWords
from ..scoring.scorer import Scorer
from ..text.near_copies import fingerprint
from ..training.columns import check_features
from ..training.corpus import Corpus, read_corpus
from ..training.language import TEXTS_TO_CHECK, fit_language
from ..training.plan import Request, can_cross_validate
from ..training.recipes import make_recipe
from ..training.run import open_run, prepare_run, train_run
from ..training.split import DEFAULT_SHARE, splitter_of
from ..training.trials import TrialRows, run_trial
from .calls import public_call
from .options import (
    ConfigName,
    Encoders,
    FeatureColumn,
    Force,
    GpuId,
    LabelDescriptions,
    Lang,
    MultiLabel,
    OutputTable,
    Overrides,
    Seed,
    WeightColumn,
    with_columns,
)
from .training import read_label_descriptions

_FOLDS = 3
_MIN_CONFUSED_ROWS = 4
_CONFUSED_SHARE = 0.25
_PAIRS_NAMED = 10


@public_call(labels=True)
@while_training()
def audit(
    data: object,
    *,
    output: OutputTable = None,
    force: Force = False,
    lang: Lang = None,
    config: ConfigName = None,
    encoder: Encoders = None,
    label_descriptions: LabelDescriptions = None,
    feature_column: FeatureColumn = None,
    weight_column: WeightColumn = None,
    seed: Seed = None,
    overrides: Overrides = None,
    multi_label: MultiLabel = False,
    gpu_id: GpuId = -1,
    options: ReadOptions,
) -> Any:
    """Return the labelled rows, most doubtful first, as judged by models that did not learn from them.

    Each gains `row`, the `suggested` label, its `doubt` from 0 to 1, and the `words` behind a suggestion that differs.
    Identical texts with different labels, and labels that the data cannot tell apart, are named in warnings.
    Rows come back as they do from `predict`.
    """
    options = with_columns(options, feature_column, weight_column)
    source = Data(data, replace(options, multi_label=multi_label), labelled=True)
    results = Results(
        source, output, {"row": 0, "suggested": "", "doubt": 0.0, "words": ""}, Outputs("audit", force=force)
    )
    records = list(source)
    source.finish_pass(len(records))
    recipe = make_recipe(config, lang, seed=seed, overrides=overrides, encoder=encoder)
    recipe = fit_language(recipe, [record.text for record in records[:: len(records) // TEXTS_TO_CHECK + 1]])
    request = Request(recipe, descriptions=read_label_descriptions(recipe, label_descriptions, options))
    multi_label = multi_label or bool(options.label_separator) or not recipe.settings.exclusive_classes
    pairs = list(as_rows(records, {label: None for record in records for label in record.labels}))
    with quietly(), read_corpus(pairs, {}, ReadOptions(multi_label=multi_label), beside=Path(gettempdir())) as corpus:
        check_features(corpus)
        scorer, scores = _held_out_scores(request, corpus, gpu_id)
    verdicts = dict(enumerate(_judge(scorer, records, scores)))
    truths = [tuple(sorted(scorer.truth(record))) for record in records]
    _name_conflicts(records, truths)
    if scorer.exclusive:
        _name_confused_pairs(truths, [verdicts[i]["suggested"] for i in range(len(records))])
    log.info(
        f"{sum(verdict['differs'] for verdict in verdicts.values()):,} of {len(records):,} rows get another label."
    )
    results.sample.update(suggested="" if scorer.exclusive else [""], row=verdicts[0]["row"])
    results.survey(records)
    order = sorted(verdicts, key=lambda i: -verdicts[i]["doubt"])
    return results.deliver([[(records[i], verdicts[i]) for i in order]])


def _held_out_scores(request: Request, corpus: Corpus, gpu_id: int) -> tuple[Scorer, np.ndarray]:
    """Return a model that can explain the rows, and each row's scores from one that did not learn from it."""
    folds = []
    if not can_cross_validate(request, corpus, corpus.items):
        folds = splitter_of(corpus, range(len(corpus.items))).folds(_FOLDS)
        if len(folds) < _FOLDS:
            raise HanError("There are too few different texts to audit with this config. Add rows, or use the default.")
        request = replace(request, dev=DEFAULT_SHARE)
    with open_run("audit", None, gpu_id) as run:
        prepared = prepare_run(run, request, corpus)
        trained = train_run(run, prepared)
        scorer = trained.model
        calibration = scorer.classifier.calibration
        scores = np.zeros((len(corpus.items), len(scorer.labels)), np.float32)
        if trained.held_out:
            # Cross-validation gives its rows in the order that seed 0 shuffles them into.
            rows = [entry.index for entry in DocBinCorpus(run.folder.parts["train"]).entries(scorer.nlp, 0)]
            scores[rows] = calibration.decide(scorer.space, trained.held_out.prediction).scores
        for fold in folds:
            rows_left_out = TrialRows(fold, np.flatnonzero(fold))
            trial = run_trial(rows_left_out, request.recipe, corpus, prepared.split, run.folder, run.gpu_id)
            scores[fold] = calibration.decide(scorer.space, trial.as_of(calibration.mix).prediction).scores
    return scorer, scores


def _judge(scorer: Scorer, records: list[Record], scores: np.ndarray) -> Iterator[dict[str, Any]]:
    """Yield the columns that `audit` adds to each row, and whether the suggestion differs from the row's label.

    Doubt is the best other label's share of its own score and the given label's: 0.6 against 0.2 gives 0.75. For a
    multi-label model, it is the largest gap between a label's score and its given value, which is NaN if unknown.
    """
    labels = np.array(scorer.labels)
    exclusive = scorer.exclusive
    targets = scorer.space.targets(scorer.targets(record, scorer.labels) for record in records)
    for record, row_scores, target, chosen in progress_bar(
        "Explaining", "rows", list(zip(records, scores, targets, scorer.space.predict(scores)))
    ):
        given = np.isin(labels, scorer.truth(record))
        gaps = np.nan_to_num(row_scores - target)
        if exclusive:
            # A ratio still tells a wild label from a near miss among many labels.
            rival = float(row_scores[~given].max())
            doubt = rival / (rival + float(row_scores[given].sum()))
            label = row_scores.argmax()
            sign = 1
        else:
            label = np.abs(gaps).argmax()
            doubt = abs(gaps[label])
            # If the model would take the label away, the words to show are those against it.
            sign = np.sign(gaps[label])
        differs = bool(((chosen != given) & ~np.isnan(target)).any())
        words = []
        if differs:
            (explanation,) = explain_many(
                scorer.nlp, scorer.docs([record]), str(labels[label]), component=scorer.component.name
            )
            words = [
                phrase.span.text[:60]
                for phrase in ReadableWords(explanation.doc).phrases(sign * explanation.token_scores)
            ]
        place = record.row.place
        yield {
            "suggested": str(labels[chosen][0]) if exclusive else labels[chosen].tolist(),
            "doubt": round(float(doubt), 9),
            "row": str(place) if isinstance(place, os.PathLike) else place,
            "words": "; ".join(words),
            "differs": differs,
        }


def _name_conflicts(records: list[Record], truths: list[tuple[str, ...]]) -> None:
    """Warn of identical texts that have different labels."""
    copies = defaultdict(list)
    for i, record in enumerate(records):
        copies[fingerprint(record.text)].append(i)
    conflicts = [group for group in copies.values() if len({truths[i] for i in group}) > 1]
    lines = [
        f"  {records[group[0]].text[:60]!r}: {list_places([records[i].row.place for i in group])}, labelled "
        + " and ".join(dict.fromkeys(repr(", ".join(truths[i])) for i in group))
        for group in conflicts[:_PAIRS_NAMED]
    ]
    if conflicts:
        warn("\n".join([f"Identical texts with different labels: {len(conflicts):,}", *lines]))


def _name_confused_pairs(truths: list[tuple[str, ...]], suggested: list[str]) -> None:
    """Warn of pairs of labels that the model often takes for each other.

    A pair's errors are measured against twice the size of its smaller label. Chance would confuse half of a pair's
    rows, and the larger label's extra rows tell nothing.
    """
    sizes = Counter(truth[0] for truth in truths)
    confused = Counter(tuple(sorted([truth[0], guess])) for truth, guess in zip(truths, suggested) if truth[0] != guess)
    shares = {pair: count / (2 * min(sizes[pair[0]], sizes[pair[1]]) or 1) for pair, count in confused.items()}
    pairs = [pair for pair in confused if confused[pair] >= _MIN_CONFUSED_ROWS and shares[pair] >= _CONFUSED_SHARE]
    lines = [
        f"  {first!r} and {second!r}: {confused[first, second]:,} of their {sizes[first] + sizes[second]:,} "
        "rows are taken for the other"
        for first, second in sorted(pairs, key=shares.__getitem__, reverse=True)[:_PAIRS_NAMED]
    ]
    if pairs:
        warn("\n".join(["The data hardly tells these labels apart. Merge them, or label more of each:", *lines]))
