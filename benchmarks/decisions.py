"""Abstaining, out-of-scope text, `audit` and `suggest`, with `few` and 1,000 labelled examples."""

import random
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import few_peers
import numpy as np
from common import Rows, arguments, markdown
from encoder_cache import cache_encoders
from few_tasks import SHORT, kept, labelled_sample, rows_of
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict

import spacy_han
from spacy_han._util.progress import showing_progress
from spacy_han.decisions.confidence import precision_curve

PRECISION = 0.95
Figures = dict[str, float]


def few(rows: Rows, **keywords: Any) -> Any:
    return spacy_han.train(rows, config="few", **keywords)


def abstain(data: Path, task: str, sample: int) -> Figures:
    nlp = few(labelled_sample(data, task, 1000, sample), precision=PRECISION)
    rows = spacy_han.predict(nlp, rows_of(data, task, "test"))
    right = np.array([row["predicted"] == row["label"] for row in rows])
    decided = np.array([row["decision"] is not None for row in rows])
    _, totals, rights = precision_curve(np.array([row["confidence"] for row in rows]), right)
    best = totals[rights / totals >= PRECISION].max(initial=1) / len(rows)
    precision = right[decided].mean() if decided.any() else 1.0
    figures = {"precision": precision, "reached": precision >= PRECISION, "coverage": decided.mean()}
    return {name: float(value) for name, value in (figures | {"of the best": decided.mean() / best}).items()}


def scope(data: Path, task: str, sample: int) -> Figures:
    """A quarter of the labels are hidden. The figures are the area under the ROC curve."""
    rows, test = labelled_sample(data, task, 1000, sample), rows_of(data, task, "test")
    labels = sorted({row["label"] for row in test})
    hidden = set(random.Random(sample).sample(labels, len(labels) // 4))
    rows, inside = [row for row in rows if row["label"] not in hidden], [row["label"] not in hidden for row in test]
    found, (model, features) = spacy_han.predict(few(rows), test, top=1), few_peers.fit_logistic(rows, "en")
    rankings = {
        "confidence": [row["confidence"] for row in found],
        "top probability": [max(row["cats"].values()) for row in found],
        "logistic": model.predict_proba(features([row["text"] for row in test])).max(1),
    }
    return {name: roc_auc_score(inside, ranking) for name, ranking in rankings.items()}


def audit(data: Path, task: str, sample: int) -> Figures:
    """5% of the labels are flipped. The figures are the share of them in the most doubtful tenth."""
    from cleanlab.rank import get_label_quality_scores

    rows, rng = labelled_sample(data, task, 1000, sample), random.Random(sample)
    labels, flipped = sorted({row["label"] for row in rows}), rng.sample(range(len(rows)), len(rows) // 20)
    for i in flipped:
        rows[i]["label"] = rng.choice([label for label in labels if label != rows[i]["label"]])
    model, features = few_peers.fit_logistic(rows, "en")
    texts, codes = [row["text"] for row in rows], np.unique([row["label"] for row in rows], return_inverse=True)[1]
    held_out = cross_val_predict(clone(model), features(texts), codes, cv=KFold(10), method="predict_proba")
    orders = {
        "audit": [row["row"] for row in spacy_han.audit(rows, config="few")],
        "cleanlab": np.argsort(get_label_quality_scores(codes, held_out)),
    }
    return {name: float(np.isin(flipped, order[: len(rows) // 10]).mean()) for name, order in orders.items()}


def suggest(data: Path, task: str, sample: int) -> Figures:
    """Test accuracy after labelling more rows."""
    rows, test = labelled_sample(data, task, 1000, sample), rows_of(data, task, "test")
    pool = [row for row in rows_of(data, task, "train") + rows_of(data, task, "pool") if row not in rows]
    nlp, drawn = few(rows), random.Random(sample).sample(pool, 400)
    chosen = [{"text": row["text"], "label": row["input_label"]} for row in spacy_han.suggest(nlp, pool)]
    models = {"before": nlp, "200 suggested": few(rows + chosen), "400 random": few(rows + drawn)}
    return {name: spacy_han.evaluate(model, test).accuracy for name, model in models.items()}


PARTS = {"abstain": (abstain, SHORT), "scope": (scope, SHORT[:1]), "audit": (audit, SHORT), "suggest": (suggest, SHORT)}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--samples", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    cache_encoders(args.work)
    warnings.simplefilter("ignore")
    for part in args.parts:
        measure, tasks = PARTS[part]
        with showing_progress(False):
            runs = [
                kept(
                    args.work / "decisions" / f"{part}-{task}-{sample}.json", partial(measure, args.data, task, sample)
                )
                for task, sample in product(tasks, args.samples)
            ]
        means = np.array([list(run.values()) for run in runs]).reshape(len(tasks), len(args.samples), -1).mean(1)
        table = [
            [name, *(f"{value:.3f}" for value in row)] for name, row in zip([*tasks, "mean"], [*means, means.mean(0)])
        ]
        print(markdown([part, *runs[0]], table), flush=True)
