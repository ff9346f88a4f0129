"""A scikit-learn estimator. It needs the `sklearn` extra."""

from collections import Counter
from collections.abc import Sized
from inspect import Parameter, Signature, signature
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import logit

from . import migrations
from .errors import HanError, require_extra

require_extra("sklearn", "sklearn", "spacy_han.sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.preprocessing import MultiLabelBinarizer  # noqa: E402
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

from .api.options import as_names  # noqa: E402
from .api.prediction import predict  # noqa: E402
from .api.training import train  # noqa: E402
from .io.tables import Row  # noqa: E402
from .labels.spelling import label_key, spelling  # noqa: E402

__all__ = ["HanClassifier"]


_FROM_TRAIN = (
    "lang config dev overrides encoder label_descriptions vectors class_weights precision metric level_separator "
    "out_of_scope feature_column gpu_id"
)
_PARAMETERS = [
    *(signature(train).parameters[name] for name in _FROM_TRAIN.split()),
    Parameter("progress", Parameter.KEYWORD_ONLY, default=False),
    Parameter("random_state", Parameter.KEYWORD_ONLY, default=None),
]


class HanClassifier(ClassifierMixin, BaseEstimator):
    """A text classifier with scikit-learn's interface.

    It takes raw texts or a DataFrame of text columns, and labels of any type, lists of them or a 0/1 matrix.
    The parameters are those of `spacy_han.train`.

    precision: With it, `predict` gives a tree's parent, or the `out_of_scope` label, where the model is unsure.

    random_state: The seed. None takes the config's, so that fitting twice gives the same model.

    After `fit`, `nlp_` is the spaCy pipeline and `classes_` the labels.
    """

    def __init__(self, **parameters: object) -> None:
        given = Signature(_PARAMETERS).bind(**parameters)
        given.apply_defaults()
        self.__dict__.update(given.arguments)

    # scikit-learn reads an estimator's parameters from here.
    __init__.__signature__ = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *_PARAMETERS])  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrations.upgrade_estimator(state))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "HanClassifier":
        if y is None:
            raise HanError("HanClassifier requires y to be passed, but the target y is None. Give the labels.")
        X, features = self._part(X)
        texts = _texts(X)
        columns = getattr(y, "columns", None)
        self._columns = _text_columns(X)
        self._takes_lists = _are_lists(y)
        if self._takes_lists:
            y = (binarizer := MultiLabelBinarizer()).fit_transform(y)
            columns = binarizer.classes_
        elif isinstance(y, list | tuple) and any(label != label for label in y if isinstance(label, float)):
            y = np.array(y, dtype=object)  # Among strings, NumPy would turn a NaN into the label "nan".
        y = y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)
        check_consistent_length(texts, y)
        weights = np.ones(len(texts)) if sample_weight is None else column_or_1d(sample_weight, dtype=float)
        check_consistent_length(texts, weights)
        if (wrong := np.flatnonzero(~(weights >= 0) | np.isinf(weights))).size:
            raise HanError(f"Row {wrong[0]} of sample_weight is {weights[wrong[0]]}. Give a number from 0 up.")
        multi_label = y.ndim == 2 and y.shape[1] > 1 or self._takes_lists
        if multi_label:
            if not np.isin(y, (0, 1)).all():
                raise HanError("A matrix of labels must hold only 0 and 1, with one column for each label.")
            classes = binarizer.classes_ if self._takes_lists else np.arange(y.shape[1])
            self._dtype = y.dtype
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
        rows = [
            Row(0, {"text": text, "label": row_cats}, columns=cells, weight=weight)
            for text, row_cats, cells, weight in zip(texts, cats, features, weights.tolist())
        ]
        self.nlp_ = train(rows, seed=seed, multi_label=multi_label, **keywords)
        self.classes_ = classes
        self._names = names
        self._multi_label = multi_label
        return self

    def _part(self, X: Any) -> tuple[Any, list[dict[str, Any] | None]]:
        """Split `X` into its texts and each row's feature columns."""
        if not (names := list(as_names(self.feature_column))):
            return X, [None] * (len(X) if isinstance(X, Sized) and not scipy.sparse.issparse(X) else 0)
        if lacking := [name for name in names if name not in getattr(X, "columns", ())]:
            raise HanError(f"X lacks the columns {lacking}. Give a DataFrame that has each `feature_column=`.")
        cells = zip(*(X[name].to_list() for name in names))
        return X[[name for name in X.columns if name not in names]], [dict(zip(names, row)) for row in cells]

    def _rows(self, X: Any) -> list[dict[str, Any]]:
        """Return the pipeline's prediction for each row of `X`."""
        check_is_fitted(self)
        X, features = self._part(X)
        if self._columns and (given := _text_columns(X)):
            if missing := [name for name in self._columns if name not in given]:
                raise HanError(f"The model reads the columns {self._columns}, but X lacks {missing}. Add them.")
            X = X[self._columns]
        rows = [Row(0, {"text": text}, columns=cells) if cells else text for text, cells in zip(_texts(X), features)]
        return predict(self.nlp_, rows, progress=self.progress)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the [texts, classes] probabilities, in the order of `classes_`.

        An empty text gets even odds, or 0 for every label if the model is multi-label.
        """
        scores = np.array([[row["cats"].get(name, 0.0) for name in self._names] for row in self._rows(X)])
        if self._multi_label:
            return scores
        scores[~scores.any(1)] = 1
        return scores / scores.sum(1, keepdims=True)

    @available_if(lambda self: getattr(self, "_multi_label", False))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return a multi-label model's log odds.

        Without this method, scikit-learn's scorers take two labels for the two sides of one binary label.
        """
        return logit(self.predict_proba(X).clip(1e-7, 1 - 1e-7))

    def predict(self, X: Any) -> Any:
        rows = self._rows(X)
        classes = dict(zip(self._names, self.classes_))
        if self._takes_lists:
            return [[classes[name] for name in row["predicted"]] for row in rows]
        if self._multi_label:
            return np.array([[name in row["predicted"] for name in classes] for row in rows]).astype(self._dtype)
        refusal = None if self.out_of_scope is None else spelling(self.out_of_scope)
        # The decision is None where the model abstains, and an empty text has no predicted label either.
        names = [row.get("decision", row["predicted"]) or refusal or row["predicted"] or self._names[0] for row in rows]
        if set(names) <= set(classes):
            return np.fromiter(map(classes.get, names), self.classes_.dtype)
        # A tree's parent or the `out_of_scope` label need not be among the classes, or of their type.
        return np.array([classes.get(name, name) for name in names], dtype=object)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. With several labels, a text counts as right only if all of its labels are."""
        if not self._takes_lists:
            return super().score(X, y, sample_weight)
        return float(
            np.average(
                [set(predicted) == set(true) for predicted, true in zip(self.predict(X), y)], weights=sample_weight
            )
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.classifier_tags.multi_label = True
        tags.input_tags.two_d_array = False
        return tags


def _text_columns(X: Any) -> list[Any] | None:
    """Return the names of a DataFrame's columns if it has several, whose cells are then joined, or else None."""
    return list(X.columns) if len(getattr(X, "columns", ())) > 1 else None


def _texts(X: Any) -> list[Any]:
    array = np.asarray(X, dtype=object)
    if columns := _text_columns(X):
        for name, cells in zip(columns, array.T):
            if any(isinstance(cell, Real) and cell == cell for cell in cells):
                raise HanError(f"The column {name!r} of X holds numbers. Give only columns of text.")
        return ["\n\n".join(cell for cell in row if isinstance(cell, str) and cell.strip()) for row in array]
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
    if array.ndim != 1:
        raise HanError("X must be a list, an array, a Series or a DataFrame of texts. Leave out any vectoriser.")
    return array.tolist()


def _are_lists(y: Any) -> bool:
    """Return whether `y` holds a list of labels for each row, as [["a"], ["a", "b"]] does.

    Lists that all have one length are instead a matrix if they hold only 0 and 1, as [[0, 1], [1, 1]], or a column if
    that length is 1, as [["a"], ["b"]].
    """
    if scipy.sparse.issparse(y) or getattr(y, "ndim", 1) != 1:
        return False
    if not all(isinstance(row, list | tuple | set | np.ndarray) for row in y):
        return False
    is_grid = len(lengths := set(map(len, y))) == 1 and not any(isinstance(row, set) for row in y)
    return not (is_grid and (lengths == {1} or all(label in (0, 1) for row in y for label in row)))


def _encode(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, sorted if they can be, and each row's index among them."""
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
    """Return the pipeline's label for each class.

    Training would merge such classes as "US" and "us", so their labels also get the classes' indexes.
    """
    names = [spelling(str(label)) for label in classes]
    counts = Counter(map(label_key, names))
    return [name if name and counts[label_key(name)] == 1 else f"{name} #{i}".strip() for i, name in enumerate(names)]
