"""A table's other columns, beside scikit-learn's ColumnTransformer and boosted trees."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, markdown, read
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC

import spacy_han


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.process_time()
    return work(), time.process_time() - began


def ours(train: pd.DataFrame, test: pd.DataFrame, features: list[str]) -> list[str]:
    names = ["text", "label", *features]
    nlp, training = timed(lambda: spacy_han.train(train[names], feature_column=features, progress=False))
    passes = [timed(lambda: spacy_han.predict(nlp, test, progress=False)) for _ in range(5)]
    alone = [row["predicted"] for row in spacy_han.predict(nlp, test.text.tolist(), progress=False)]
    accuracies = (f"{100 * np.mean(np.array(own) == test.label):.1f}" for own in (passes[0][0].predicted, alone))
    return [*accuracies, f"{training:.1f}", f"{len(test) / min(seconds for _, seconds in passes):,.0f}"]


def peers(train: pd.DataFrame, test: pd.DataFrame, features: list[str]) -> dict[str, float]:
    """The trees get an SVM's held-out score of the text beside the columns."""
    numbers = [name for name in features if train[name].dtype.kind in "if" and not name.endswith("_id")]
    categories = [name for name in features if name not in numbers]
    train, test = (
        frame.assign(**{name: frame[name].fillna("").astype(str) for name in categories}) for frame in (train, test)
    )
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    scaled = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", min_frequency=3)
    parts = ColumnTransformer(
        [("text", words, "text"), ("numbers", scaled, numbers), ("categories", one_hot, categories)]
    )
    linear = make_pipeline(parts, LogisticRegressionCV(max_iter=500)).fit(train, train.label)
    svm = make_pipeline(words, LinearSVC())
    train = train.assign(svm=cross_val_predict(svm, train.text, train.label, method="decision_function"))
    test = test.assign(svm=svm.fit(train.text, train.label).decision_function(test.text))
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=200)
    parts = ColumnTransformer([("categories", codes, categories), ("numbers", "passthrough", [*numbers, "svm"])])
    booster = HistGradientBoostingClassifier(
        categorical_features=list(range(len(categories))), early_stopping=True, random_state=0
    )
    trees = make_pipeline(parts, booster).fit(train, train.label)
    return {"ColumnTransformer": linear.score(test, test.label), "boosted trees": trees.score(test, test.label)}


def with_noise(frame: pd.DataFrame, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    kinds = {
        f"kind {size}": rng.integers(size, size=len(frame)).astype(str).astype(object) + "x"
        for size in (2, 5, 20, 100, 400)
    }
    return frame.assign(**kinds, **{f"amount {i}": rng.normal(size=len(frame)) for i in range(5)})


if __name__ == "__main__":
    data = arguments(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    spacy_han.train([("a film", "a"), ("no film", "b")] * 9, dev=0, progress=False)  # Loads the kernels.
    for table in "clothing_reviews", "airline_lounges":
        train, test = (
            with_noise(pd.DataFrame(read(data / "tables", table, part)), seed)
            for seed, part in enumerate(["train", "test"])
        )
        real = [name for name in train.columns[:-10] if name not in ("text", "label", "date")]
        real = [name for name in real if train[name].notna().any()]
        noise = list(train.columns[-10:])
        runs = {"text": [], "columns": real, "columns and noise": real + noise, "noise": noise}
        rows = [[name, *ours(train, test, features)] for name, features in runs.items()]
        print(markdown([table, "Accuracy", "Text alone", "Training, s", "Rows a second"], rows))
        print({name: round(100 * score, 1) for name, score in peers(train, test, real).items()}, flush=True)
