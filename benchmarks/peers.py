"""The systems that we compare with. Each picks its settings on dev, and returns a predictor and its size."""

import pickle
import random
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import spacy
from common import Rows
from spacy.language import Language
from spacy.pipeline import textcat
from spacy.training import Example
from spacy.util import minibatch
from tasks import Task
from thinc.api import Config

from spacy_han.labels.space import LabelSpace

Predictor = Callable[[list[str]], np.ndarray]
"""Texts to a [texts, labels] matrix of decisions."""
# On one thread, fastText fails with NaN on some tasks. Training is timed in CPU seconds, so more gain it no time.
FASTTEXT_THREADS = 11


def truth_matrix(task: Task, rows: Rows) -> np.ndarray:
    return np.array([[label in row["labels"] for label in task.labels] for row in rows])


def f1_counts(decisions: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """[texts, 2] Each text's share of micro F1's numerator and denominator, for paired intervals."""
    return np.stack([2 * (decisions & truths).sum(1), decisions.sum(1) + truths.sum(1)], 1)


def micro_f1(decisions: np.ndarray, truths: np.ndarray) -> float:
    """Equal to accuracy when each text has one label."""
    return float(np.divide(*f1_counts(decisions, truths).sum(0)))


def dev_score(task: Task, predictor: Predictor) -> float:
    return micro_f1(predictor([row["text"] for row in task.dev]), truth_matrix(task, task.dev))


def pipeline_predictor(task: Task, nlp: Language) -> Predictor:
    def predict(texts: list[str]) -> np.ndarray:
        scores = [[doc.cats.get(label, 0) for label in task.labels] for doc in nlp.pipe(texts, batch_size=64)]
        return LabelSpace(tuple(task.labels), not task.multi_label).predict(np.array(scores))

    return predict


def folder_size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def svm(task: Task, folder: Path) -> tuple[Predictor, int]:
    """TF-IDF over words, or characters for Chinese. Dev picks single ones or pairs too, and C."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    def predictor(vectorizer: TfidfVectorizer, model: OneVsRestClassifier) -> Predictor:
        return lambda texts: decisions(model, vectorizer.transform(texts))

    def decisions(model: OneVsRestClassifier, features: object) -> np.ndarray:
        margins = model.decision_function(features)
        return margins >= 0 if task.multi_label else LabelSpace(tuple(task.labels), True).predict(margins)

    best = None
    for longest in 1, 2:
        analyzer = "char" if task.lang == "zh" else "word"
        vectorizer = TfidfVectorizer(analyzer=analyzer, ngram_range=(1, longest), sublinear_tf=True)
        features = vectorizer.fit_transform(row["text"] for row in task.train)
        dev = vectorizer.transform(row["text"] for row in task.dev)
        for c in 0.3, 1, 3:
            model = OneVsRestClassifier(LinearSVC(C=c, random_state=0)).fit(features, truth_matrix(task, task.train))
            score = micro_f1(decisions(model, dev), truth_matrix(task, task.dev))
            if best is None or score > best[0]:
                best = score, vectorizer, model
    return predictor(*best[1:]), (folder / "svm.pickle").write_bytes(pickle.dumps(best))


def token_pattern(lang: str) -> re.Pattern:
    return re.compile(r"\S" if lang == "zh" else r"\w+|[^\w\s]")


def fasttext(task: Task, folder: Path) -> tuple[Predictor, int]:
    """Pairs of words or characters, 10 dimensions and 25 epochs. Dev picks the learning rate."""
    import fasttext as library

    def tokens(text: str) -> str:
        return " ".join(token_pattern(task.lang).findall(text.lower()))

    def predictor(model: object) -> Predictor:
        def predict(texts: list[str]) -> np.ndarray:
            scores = np.zeros((len(texts), len(task.labels)))
            for row, names, values in zip(scores, *model.predict(list(map(tokens, texts)), k=-1)):
                row[[int(name.removeprefix("__label__")) for name in names]] = values
            return LabelSpace(tuple(task.labels), not task.multi_label).predict(scores)

        return predict

    rows = random.Random(0).sample(task.train, len(task.train))
    lines = ("".join(f"__label__{task.labels.index(n)} " for n in r["labels"]) + tokens(r["text"]) + "\n" for r in rows)
    (folder / "train.txt").write_text("".join(lines), "utf-8")
    settings = {"wordNgrams": 2, "dim": 10, "epoch": 25, "loss": "ova" if task.multi_label else "softmax"}
    models = [
        library.train_supervised(str(folder / "train.txt"), lr=lr, thread=FASTTEXT_THREADS, verbose=0, **settings)
        for lr in (0.3, 1)
    ]
    best = max(models, key=lambda model: dev_score(task, predictor(model)))
    best.save_model(str(folder / "model.bin"))
    return predictor(best), (folder / "model.bin").stat().st_size


def stock(kind: str, task: Task, folder: Path) -> tuple[Predictor, int]:
    """spaCy's own model and optimiser, for 3 epochs in batches of 8. Dev picks the epoch, and whether to average."""
    spacy.util.fix_random_seed(0)
    model = Config().from_str(getattr(textcat, f"single_label_{kind}_config"))["model"]
    nlp = spacy.blank(task.lang)
    nlp.add_pipe("textcat", config={"model": model | ({"ngram_size": 2} if kind == "bow" else {})})
    examples = []
    for row in task.train:
        doc = nlp.make_doc(row["text"])
        doc.cats = {label: float(label in row["labels"]) for label in task.labels}
        examples.append(Example(doc, doc))
    optimizer, best = nlp.initialize(lambda: examples), -1.0
    optimizer.averages = {}
    for _ in range(3):
        random.shuffle(examples)
        for batch in minibatch(examples, 8):
            nlp.update(batch, drop=0.1, sgd=optimizer)
        for weights in None, optimizer.averages:
            with nlp.use_params(weights):
                if (score := dev_score(task, pipeline_predictor(task, nlp))) > best:
                    best = score
                    nlp.to_disk(folder / "model-best")
    return pipeline_predictor(task, spacy.load(folder / "model-best")), folder_size(folder / "model-best")
