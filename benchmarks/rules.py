"""Each rule for decisions beside the default, and continuing with a new label. All use the default config."""

import random
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import Rows, arguments, markdown, read
from few_tasks import kept, labelled_sample, rows_of
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import spacy_han
from spacy_han._util.progress import showing_progress

PRECISION = 0.95
Figures = dict[str, float]


def texts(rows: Rows) -> list[str]:
    return [row["text"] for row in rows]


def macro(data: Path, sample: int) -> Figures:
    """Reuters. The SVM's threshold for each label has the best F1 in 5 folds."""
    train, test = (read(data, "reuters21578", part) for part in ("train", "test"))
    train_pairs, test_pairs = ([(row["text"], row["labels"]) for row in part] for part in (train, test))
    plain = spacy_han.evaluate(spacy_han.train(train_pairs, seed=sample), test_pairs)
    report = spacy_han.evaluate(spacy_han.train(train_pairs, metric="macro_f1", seed=sample), test_pairs)
    words, codes = TfidfVectorizer(sublinear_tf=True), MultiLabelBinarizer()
    features, truths = words.fit_transform(texts(train)), codes.fit_transform(row["labels"] for row in train)
    svm = OneVsRestClassifier(LinearSVC(random_state=0)).fit(features, truths)
    folds = KFold(5, shuffle=True, random_state=sample).split(features)
    held_out = np.zeros(truths.shape)
    for rest, out in folds:
        model = OneVsRestClassifier(LinearSVC(random_state=0)).fit(features[rest], truths[rest])
        held_out[out] = np.where(truths[rest].any(0), model.decision_function(features[out]), -1)
    grid = np.linspace(0.2, -0.8, 21)
    best = grid[np.argmax([f1_score(truths, held_out > one, average=None, zero_division=0) for one in grid], 0)]
    chosen = svm.decision_function(words.transform(texts(test))) > best
    theirs = f1_score(codes.transform(row["labels"] for row in test), chosen, average="macro", zero_division=0)
    return {
        "macro F1": report.macro_f1,
        "micro F1": report.micro_f1,
        "without the rule, macro F1": plain.macro_f1,
        "SVM, macro F1": theirs,
    }


def ratings(data: Path, sample: int) -> Figures:
    """The mean absolute error on aclimdb's ratings, from 1,000 rows."""
    train = random.Random(sample).sample(read(data, "aclimdb", "train"), 1000)
    test = read(data, "aclimdb", "test", 5000)
    nlp = spacy_han.train([(row["text"], row["rating"]) for row in train], metric="mae", seed=sample)
    found, truths = spacy_han.predict(nlp, texts(test)), np.array([row["rating"] for row in test])
    guesses = {
        "median": [row["predicted"] for row in found],
        "top label": [max(row["cats"], key=row["cats"].get) for row in found],
    }
    return {name: np.abs(np.array(own, float) - truths).mean() for name, own in guesses.items()}


def kept_promise(nlp: Any, test: Rows) -> tuple[float, float]:
    """The share of rows decided, and of those that are right. A parent is right for its leaves."""
    decided = [row for row in spacy_han.predict(nlp, test) if row["decision"]]
    right = [f"{row['label']}:".startswith(f"{row['decision']}:") for row in decided]
    return len(decided) / len(test), float(np.mean(right or [1]))


def tree(size: int, precision: float, data: Path, sample: int) -> Figures:
    """trec. HiClass has a logistic regression at each parent, and the threshold that is best in hindsight."""
    from hiclass import LocalClassifierPerParentNode

    train, test = random.Random(sample).sample(read(data, "trec", "train"), size), read(data, "trec", "test")
    figures = {}
    for name, separator in ("leaves", None), ("tree", ":"):
        nlp = spacy_han.train(train, precision=precision, level_separator=separator, seed=sample)
        figures[f"{name}, decided"], figures[f"{name}, precision"] = kept_promise(nlp, test)
    figures["accuracy"] = spacy_han.evaluate(nlp, test).accuracy
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\S+")
    peer = LocalClassifierPerParentNode(LogisticRegression(C=100, max_iter=500), return_all_probabilities=True)
    peer.fit(words.fit_transform(texts(train)), [[row["label"].split(":")[0], row["label"]] for row in train])
    features, truths = words.transform(texts(test)), [[row["label"].split(":")[0], row["label"]] for row in test]
    figures["HiClass, accuracy"] = (peer.predict(features) == truths)[:, 1].mean()
    levels = peer.predict_proba(features)
    sure = np.array([level.max(1) for level in levels])
    right = np.array([np.array(names)[level.argmax(1)] for names, level in zip(peer.classes_, levels)]).astype(str)
    right = np.char.rpartition(right, peer.separator_)[..., 2] == np.array(truths).T
    outcomes = (np.where(sure[1] >= t, right[1], right[0])[sure.max(0) >= t] for t in np.unique(sure))
    figures["HiClass, decided"] = max(len(one) * (one.mean() >= precision) for one in outcomes) / len(test)
    return figures


def scope(data: Path, sample: int) -> Figures:
    """banking77 with 3,000 rows, and a quarter of its labels out of scope."""
    rows = random.Random(sample).sample(rows_of(data, "banking77", "pool"), 3000)
    hidden = random.Random(sample).sample(sorted({row["label"] for row in rows}), 19)
    rows, test = (
        [row | {"label": "other"} if row["label"] in hidden else row for row in part]
        for part in (rows, rows_of(data, "banking77", "test"))
    )
    nlp = spacy_han.train(rows, precision=PRECISION, out_of_scope="other", seed=sample)
    decided, precision = kept_promise(nlp, test)
    return {"decided": decided, "precision": precision, "kept": float(precision >= PRECISION)}


def copies(data: Path, sample: int) -> Figures:
    """1,001 texts of ag_news, each also with RE: and FW: in front, at 90% precision."""
    rows, test = labelled_sample(data, "ag_news", 1000, sample), rows_of(data, "ag_news", "test")
    rows = [row | {"text": start + row["text"]} for row in [*rows, test.pop()] for start in ("", "RE: ", "FW: ")]
    plain, careful = spacy_han.train(rows, seed=sample), spacy_han.train(rows, precision=0.9, seed=sample)
    figures = {"reported": plain.meta["performance"]["accuracy"], "true": spacy_han.evaluate(plain, test).accuracy}
    return figures | dict(zip(("decided", "precision"), kept_promise(careful, test)))


def new_label(data: Path, sample: int) -> Figures:
    """Three of ag_news's labels, and then 100 rows of the fourth. The sample is which."""
    rows, test = rows_of(data, "ag_news", "train"), rows_of(data, "ag_news", "test")
    new = sorted(Counter(row["label"] for row in rows))[sample % 4]
    first, later = [row for row in rows if row["label"] != new], [row for row in rows if row["label"] == new][:100]
    old, pile = spacy_han.train(first), texts(rows_of(data, "ag_news", "pool"))
    models = {
        "continued": spacy_han.train(later, from_=old),
        "with a pile": spacy_han.train(later, from_=old, unlabelled=pile),
        "both files": spacy_han.train(first + later),
    }
    return {name: spacy_han.evaluate(nlp, test).accuracy for name, nlp in models.items()}


PARTS: dict[str, Any] = {
    "macro": (macro, 1),
    "ratings": (ratings, 3),
    "tree": (partial(tree, 5452, PRECISION), 1),
    "small-tree": (partial(tree, 1000, 0.9), 3),  # So few rows support no 95%.
    "scope": (scope, 10),
    "copies": (copies, 1),
    "new-label": (new_label, 4),
}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in args.parts:
        measure, samples = PARTS[part]
        with showing_progress(False):
            runs = [
                kept(args.work / "rules" / f"{part}-{i}.json", partial(measure, args.data, i)) for i in range(samples)
            ]
        means = np.mean([list(run.values()) for run in runs], 0)
        print(markdown([part, *runs[0]], [[f"mean of {samples}", *(f"{one:.3f}" for one in means)]]), flush=True)
