"""`audit`."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from spacy.language import Language

from .._util.progress import progress_bar
from ..decisions.held_out import fingerprint, shared_fingerprints, split
from ..errors import HanError, log, quietly, warn
from ..explanation.results import explain_many
from ..io.data import Data
from ..io.options import ReadOptions
from ..io.records import Record, in_batches, list_places
from ..io.results import Result, Results
from ..labels.spelling import Labels, is_distribution, true_labels
from ..model.branches.vector_cache import while_training
from ..pipeline.components import Component
from ..report.phrases import top_phrases
from ..scoring.scorer import Scorer, texts_of
from ..text.near_copies import near_copy_texts
from ..training import preparation
from ..training.convert import DEFAULT_SHARE
from ..training.folder import RunFolder
from ..training.loop import resolve_training, run_loop
from ..training.opening import make_plan, open_run
from ..training.ranks import Ranks
from ..training.run import calibrate_by_folds, start
from .boundary import public_call

_FOLDS = 3
_MIN_CONFUSED_ROWS = 4
_CONFUSED_SHARE = 0.25
_PAIRS_NAMED = 10


@public_call(labels=True)
@while_training()
def audit(
    data: Any,
    *,
    output: str | os.PathLike | None = None,
    force: bool = False,
    lang: str | None = None,
    config: str | os.PathLike | Mapping | None = None,
    encoder: Any = None,
    label_descriptions: Any = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    multi_label: bool = False,
    gpu_id: int = -1,
    options: ReadOptions,
) -> Any:
    """The labelled rows, most doubtful first, by models that did not learn from them.

    Each gains `row`, the `suggested` label, its `doubt` from 0 to 1, and the `words` behind a suggestion that differs.
    Identical texts with different labels, and labels that the data cannot tell apart, are named in warnings.

    What is returned, `output` and `force` are as in `predict`. The other keywords are `train`'s.
    """
    source = Data(data, replace(options, multi_label=multi_label), labelled=True)
    sample = {"row": 0, "suggested": "", "doubt": 0.0, "words": ""}
    results, records = Results(source, output, sample, force=force), list(source)
    source.finish_pass(len(records))
    pairs = _as_pairs(records)
    multi_label = multi_label or bool(options.label_separator)

    def prepare(folder: RunFolder, rows: list[Any]) -> None:
        plan = make_plan(config, lang, seed, overrides, encoder=encoder)
        if label_descriptions is not None:
            plan.describe_labels(label_descriptions, options)
        # What is left of a large corpus may be small, and it still needs a dev set to be calibrated on.
        dev = None if can_fold else DEFAULT_SHARE
        preparation.write_corpus(plan, folder, rows, dev, ReadOptions(), multi_label or any_multi)
        preparation.add_word2vec(plan, folder, None)
        folder.save_config(plan.config)

    any_multi = any(not is_distribution(record.labels) for record in records)
    found: dict[int, dict[str, Any]] = {}
    can_fold = make_plan(config, lang, seed, overrides, encoder=encoder).can_fold(
        len(records), sum(len(record.text) for record in records)
    )
    for held in [np.arange(len(records))] if can_fold else _folds(records):
        with open_run(None, gpu_id, resume=False) as (folder, _, own_gpu), quietly():
            prepare(folder, pairs if can_fold else [pairs[i] for i in np.setdiff1d(np.arange(len(pairs)), held)])
            nlp, component = start(folder, own_gpu)
            scores = _scores_by_folds(nlp, component) if can_fold else None
            run_loop(nlp, component, folder, Ranks())
            scorer, rows = Scorer(folder.best, component.name), [records[i] for i in held]
            if scores is None:
                scores = np.concatenate(
                    [scorer.score(texts_of(b)).over(scorer.labels).scores for b in in_batches(rows)]
                )
            found.update(zip(held.tolist(), _judge(scorer, rows, scores)))
    truths = [tuple(sorted(scorer.truth(record))) for record in records]
    _name_conflicts(records, truths)
    if scorer.exclusive:
        _name_confused_pairs(truths, [found[i]["suggested"] for i in range(len(records))])
    log.info(f"{sum(one['differs'] for one in found.values()):,} of {len(records):,} rows get another label.")
    results.sample.update(suggested="" if scorer.exclusive else [""], row=found[0]["row"])
    results.survey(records)
    order = sorted(found, key=lambda i: -found[i]["doubt"])
    return results.deliver([[Result(records[i], found[i]) for i in order]])


def _as_pairs(records: list[Record]) -> list[tuple[str, Labels]]:
    """Each row names its false labels too. One that it leaves out is unknown."""
    none = {label: 0.0 for record in records for label in record.labels}
    return [(record.text, (none if record.complete else {}) | record.labels) for record in records]


def _folds(records: list[Record]) -> list[np.ndarray]:
    share, truths = 1 / _FOLDS, [true_labels(record.labels) for record in records]
    groups = near_copy_texts(lambda: (record.text for record in records))
    keys = shared_fingerprints([fingerprint(record.text) for record in records], groups)
    parts = np.array(split(keys, truths, dict.fromkeys("ab", share), seed=0))
    if len(set(parts)) < _FOLDS:
        raise HanError("There are too few different texts to audit with this config. Add rows, or use the default.")
    return [np.flatnonzero(parts == part) for part in np.unique(parts)]


def _scores_by_folds(nlp: Language, component: Component) -> np.ndarray:
    """In the corpus's own order."""
    held_out, _ = calibrate_by_folds(nlp, component)
    order = [entry.index for entry in resolve_training(nlp)["train_corpus"].entries(nlp, 0)]
    return held_out.scores[np.argsort(order)]


def _judge(scorer: Scorer, records: list[Record], scores: np.ndarray) -> Iterator[dict[str, Any]]:
    """Doubt is how far the best other label is ahead of the given one, or the worst label is from its value."""
    labels, exclusive = np.array(scorer.labels), scorer.exclusive
    targets = scorer.space.targets(scorer.targets(record, scorer.labels) for record in records)
    for record, own, target, chosen in progress_bar(
        "Explaining", "rows", list(zip(records, scores, targets, scorer.space.predict(scores)))
    ):
        given, gaps = np.isin(labels, scorer.truth(record)), np.nan_to_num(own - target)
        if exclusive:
            rival = float(own[~given].max())  # A ratio still tells a wild label from a near miss among many labels.
            doubt, label, sign = rival / (rival + float(own[given].sum())), own.argmax(), 1
        else:
            label = np.abs(gaps).argmax()
            doubt, sign = abs(gaps[label]), np.sign(gaps[label])
        differs, words = bool(((chosen != given) & ~np.isnan(target)).any()), []
        if differs:
            (why,) = explain_many(
                scorer.nlp, scorer.docs([record]), str(labels[label]), component=scorer.component.name
            )
            words = top_phrases(why.doc, sign * why.token_scores)
        place = record.row.place
        yield {
            "suggested": str(labels[chosen][0]) if exclusive else labels[chosen].tolist(),
            "doubt": round(float(doubt), 9),
            "row": str(place) if isinstance(place, os.PathLike) else place,
            "words": "; ".join(words),
            "differs": differs,
        }


def _name_conflicts(records: list[Record], truths: list[tuple[str, ...]]) -> None:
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
    """Chance would confuse half of a pair's rows, and more than the smaller label's own size tells nothing."""
    sizes = Counter(truth[0] for truth in truths)
    confused = Counter(tuple(sorted([truth[0], other])) for truth, other in zip(truths, suggested) if truth[0] != other)
    shares = {pair: count / (2 * min(sizes[pair[0]], sizes[pair[1]]) or 1) for pair, count in confused.items()}
    pairs = [pair for pair in confused if confused[pair] >= _MIN_CONFUSED_ROWS and shares[pair] >= _CONFUSED_SHARE]
    lines = [
        f"  {a!r} and {b!r}: {confused[a, b]:,} of their {sizes[a] + sizes[b]:,} rows are taken for the other"
        for a, b in sorted(pairs, key=shares.__getitem__, reverse=True)[:_PAIRS_NAMED]
    ]
    if pairs:
        warn("\n".join(["The data hardly tells these labels apart. Merge them, or label more of each:", *lines]))
