"""A scikit-learn estimator. It needs the `sklearn` extra."""

import os
from collections import Counter
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse

from .errors import HanError, require_extra

require_extra("sklearn", "sklearn", "spacy_han.sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

from .api.prediction import predict  # noqa: E402
from .api.training import train  # noqa: E402
from .labels.spelling import label_key, spelling  # noqa: E402

__all__ = ["HanClassifier"]


class HanClassifier(ClassifierMixin, BaseEstimator):
    """Takes raw texts, and labels of any type or a 0/1 matrix. The parameters are those of `spacy_han.train`.

    random_state: The seed. None takes the config's, so that fitting twice gives the same model.

    After `fit`, `nlp_` is the spaCy pipeline and `classes_` the labels.
    """

    def __init__(
        self,
        *,
        lang: str | None = None,
        config: str | os.PathLike | Mapping | None = None,
        dev: float | None = None,
        overrides: Mapping[str, Any] | None = None,
        encoder: Any = None,
        label_descriptions: Mapping[Any, str] | None = None,
        vectors: str | os.PathLike | None = None,
        class_weights: bool = False,
        gpu_id: int = -1,
        progress: bool = False,
        random_state: Any = None,
    ) -> None:
        self.lang = lang
        self.config = config
        self.dev = dev
        self.overrides = overrides
        self.encoder = encoder
        self.label_descriptions = label_descriptions
        self.vectors = vectors
        self.class_weights = class_weights
        self.gpu_id = gpu_id
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "HanClassifier":
        if y is None:
            raise HanError("HanClassifier requires y to be passed, but the target y is None. Give the labels.")
        texts, columns = _texts(X), getattr(y, "columns", None)
        y = y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)
        check_consistent_length(texts, y)
        multi_label = y.ndim == 2 and y.shape[1] > 1
        if multi_label:
            if not np.isin(y, (0, 1)).all():
                raise HanError("A matrix of labels must hold only 0 and 1, with one column for each label.")
            classes, self._dtype = np.arange(y.shape[1]), y.dtype
            names = _label_names(classes if columns is None else columns)
            cats = [dict(zip(names, row)) for row in y.astype(float).tolist()]
        else:
            classes, codes = _encode(column_or_1d(y, warn=True))
            names = _label_names(classes)
            cats = [{names[code]: 1.0} for code in codes]
        keywords = self.get_params(deep=False)
        seed = keywords.pop("random_state")
        if not isinstance(seed, Integral | None):
            seed = check_random_state(seed).randint(2**31)
        self.nlp_ = train(list(zip(texts, cats)), seed=seed, multi_label=multi_label, **keywords)
        self.classes_, self._names, self._multi_label = classes, names, multi_label
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[texts, classes] in the order of `classes_`. A blank text gets even odds, or no label of several."""
        check_is_fitted(self)
        rows = predict(self.nlp_, _texts(X), progress=self.progress)
        scores = np.array([[row["cats"].get(name, 0.0) for name in self._names] for row in rows])
        if self._multi_label:
            return scores
        scores[~scores.any(1)] = 1
        return scores / scores.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        scores = self.predict_proba(X)
        return (scores >= 0.5).astype(self._dtype) if self._multi_label else self.classes_[scores.argmax(1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.classifier_tags.multi_label = True
        tags.input_tags.two_d_array = False
        return tags


def _texts(X: Any) -> list[Any]:
    array = np.asarray(X, dtype=object)
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
    if array.ndim != 1:
        raise HanError("X must be a list, an array or a Series of texts. Leave out any vectoriser.")
    return array.tolist()


def _encode(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, sorted if they can be, and each row's index among them."""
    if y.dtype != object:
        if y.dtype.kind == "f":
            check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    if missing := [i for i, label in enumerate(y) if label is None or str(label) == "<NA>" or label != label]:
        raise HanError(f"Row {missing[0]} of y has no label. Leave out the rows that have none.")
    try:
        classes = sorted(set(y))
    except TypeError:
        classes = list(dict.fromkeys(y))
    index = {label: i for i, label in enumerate(classes)}
    return np.fromiter(classes, dtype=object), np.array([index[label] for label in y])


def _label_names(classes: Any) -> list[str]:
    """The pipeline's labels. Training would merge such classes as "US" and "us", so they get their numbers too."""
    names = [spelling(str(label)) for label in classes]
    counts = Counter(map(label_key, names))
    return [name if name and counts[label_key(name)] == 1 else f"{name} #{i}".strip() for i, name in enumerate(names)]
