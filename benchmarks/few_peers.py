"""The peers for few labels. Each takes labelled rows, and returns a function from texts to labels."""

import pickle
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from common import Rows
from peers import FASTTEXT_THREADS, token_pattern
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_union
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import spacy_han
from spacy_han.model.pretrained import E5, MINILM, MULTILINGUAL
from spacy_han.pipeline.components import find_classifier
from spacy_han.text.tokens import Tokens

Predictor = Callable[[list[str]], Any]
SETFIT_SECONDS = 60


class Sized(NamedTuple):
    """A predictor that knows how many bytes its model takes."""

    predict: Predictor
    size: int

    def __call__(self, texts: list[str]) -> Any:
        return self.predict(texts)


def columns(rows: Rows) -> tuple[list[str], list[str]]:
    return [row["text"] for row in rows], [row["label"] for row in rows]


def tuned(model: Any, features: Any, labels: list[str], costs: list[float]) -> Any:
    """With the C that is best in 5 folds."""
    models = [clone(model).set_params(C=cost) for cost in costs]
    return max(models, key=lambda one: cross_val_score(one, features, labels, cv=KFold(5)).mean()).fit(features, labels)


def svm(rows: Rows, lang: str) -> Sized:
    """TF-IDF word 1-2-grams and character 3-5-grams within words; for Chinese, character 1-2-grams."""
    kinds = [("char", (1, 2))] if lang == "zh" else [("word", (1, 2)), ("char_wb", (3, 5))]
    features = make_union(*(TfidfVectorizer(analyzer=a, ngram_range=n, sublinear_tf=True) for a, n in kinds))
    texts, labels = columns(rows)
    model = tuned(LinearSVC(random_state=0), features.fit_transform(texts), labels, [1, 0.3, 3])
    return Sized(lambda texts: model.predict(features.transform(texts)), len(pickle.dumps((features, model))))


def fasttext(rows: Rows, lang: str) -> Sized:
    """50 dimensions and 100 epochs. A fifth of the rows picks whether it reads word pairs or character 3-5-grams."""
    import fasttext as library

    def tokens(text: str) -> str:
        return " ".join(token_pattern(lang).findall(text.lower()))

    def fit(own: Rows, settings: dict[str, int]) -> Sized:
        with TemporaryDirectory() as folder:
            path = Path(folder) / "model"
            path.write_text("".join(f"__label__{labels.index(r['label'])} {tokens(r['text'])}\n" for r in own), "utf-8")
            model = library.train_supervised(
                str(path), dim=50, epoch=100, lr=1, bucket=100_000, thread=FASTTEXT_THREADS, verbose=0, **settings
            )
            model.save_model(str(path))
            size = path.stat().st_size

        def predict(texts: list[str]) -> list[str]:
            return [
                labels[int(name.removeprefix("__label__"))] for (name,) in model.predict(list(map(tokens, texts)))[0]
            ]

        return Sized(predict, size)

    labels = sorted({row["label"] for row in rows})
    cut = len(rows) // 5
    texts, truths = columns(rows[:cut])
    choices = [{}, {"wordNgrams": 2}, {"minn": 3, "maxn": 5}]
    return fit(rows, max(choices, key=lambda own: np.mean(np.array(fit(rows[cut:], own)(texts)) == truths)))


@cache
def _encoders(lang: str) -> tuple[Any, list[Any]]:
    nlp = spacy_han.train([("one", "a"), ("two", "b")], lang=lang, config="few", dev=0, progress=False)
    return nlp, find_classifier(nlp).classifier.branches[2].readers


def embed(texts: list[str], lang: str) -> np.ndarray:
    """The pooled vectors of the encoders that `few` uses, each at unit length, joined."""
    nlp, readers = _encoders(lang)
    batches = [Tokens.of([nlp.make_doc(text) for text in texts[i : i + 256]]) for i in range(0, len(texts), 256)]
    return np.hstack([normalize(reader.vectors(batches)[:, -1].numpy()) for reader in readers])


def fit_logistic(rows: Rows, lang: str) -> tuple[Any, Callable[[list[str]], np.ndarray]]:
    """The model, and its features: each encoder's vectors, centred and at unit length."""
    texts, labels = columns(rows)
    mean, count = embed(texts, lang).mean(0), len(_encoders(lang)[1])

    def features(texts: list[str]) -> np.ndarray:
        return np.hstack([normalize(part) for part in np.hsplit(embed(texts, lang) - mean, count)])

    return tuned(LogisticRegression(max_iter=500), features(texts), labels, [10, 1, 100]), features


def logistic(rows: Rows, lang: str) -> Predictor:
    model, features = fit_logistic(rows, lang)
    return lambda texts: model.predict(features(texts))


def setfit(rows: Rows, lang: str) -> Predictor:
    """Its own defaults on the first of `few`'s encoders, with contrastive training stopped after `SETFIT_SECONDS`."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from transformers import TrainerCallback

    class Deadline(TrainerCallback):
        def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
            self.began = time.process_time()

        def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            control.should_training_stop |= time.process_time() - self.began > SETFIT_SECONDS

    name, prompt = (MULTILINGUAL, "") if lang == "zh" else (E5, "query: ")
    texts, labels = columns(rows)
    model = SetFitModel.from_pretrained(name)
    model.model_head.set_params(C=100, max_iter=500)  # Its default of 1 badly underfits vectors of unit length.
    with TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder, max_steps=200, warmup_proportion=0.02, save_strategy="no", report_to="none", show_progress_bar=False
        )
        data = Dataset.from_dict({"text": [prompt + text for text in texts], "label": labels})
        Trainer(model, settings, train_dataset=data, callbacks=[Deadline()]).train()
    return lambda texts: model.predict([prompt + text for text in texts], show_progress_bar=False)


@cache
def static_model(name: str) -> Any:
    from model2vec.distill import distill

    return distill(name, pca_dims=256, device="cpu")


def model2vec(rows: Rows, lang: str) -> Sized:
    """Static vectors distilled from MiniLM, under logistic regression."""
    static, (texts, labels) = static_model(MINILM), columns(rows)
    model = tuned(LogisticRegression(max_iter=500), static.encode(texts), labels, [10, 1, 100])
    return Sized(lambda texts: model.predict(static.encode(texts)), static.embedding.nbytes + len(pickle.dumps(model)))
