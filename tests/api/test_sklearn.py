import pickle

import numpy as np
import pandas as pd
import pytest
from cleanlab.classification import CleanLearning
from helpers import FAST, make_rows
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks
from spacy.language import Language

from spacy_han import HanError
from spacy_han.sklearn import HanClassifier

TEXTS, LABELS = zip(*((text, labels[0]) for text, labels in make_rows("en", 80)))
POSITIVE = np.array(LABELS) == "pos"


def make():
    return HanClassifier(overrides=FAST)


@pytest.mark.parametrize("pair", [(10, 2), (True, False), ("us", "US"), (2.0, -1.0), ("[1]", ""), (1, "1")], ids=str)
def test_labels_keep_their_type_and_the_order_of_classes(pair):
    y = np.array(
        [pair[0] if positive else pair[1] for positive in POSITIVE], dtype=object if pair == (1, "1") else None
    )
    model = make().fit(pd.Series(TEXTS), y)
    found, scores = model.predict(list(TEXTS)), model.predict_proba(np.array(TEXTS))
    assert found.dtype == y.dtype and (found == y).mean() > 0.95 and isinstance(model.nlp_, Language)
    assert (model.classes_[scores.argmax(1)] == found).all()
    assert model.predict_proba(["", "superb"]).sum(1) == pytest.approx(1)


def test_a_matrix_of_labels_and_pickling():
    rows = make_rows("en", 120, multi=True)
    texts, y = [text for text, _ in rows], pd.DataFrame([{n: int(n in own) for n in ("pos", "neg")} for _, own in rows])
    model = HanClassifier(overrides=FAST | {"training.max_steps": 90}).fit(texts, y)
    assert model.score(texts, y) > 0.9 and model.nlp_("superb").cats["pos"] > 0.5
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(texts), model.predict_proba(texts))


@pytest.mark.slow
def test_model_selection():
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), make())
    assert cross_val_score(pipeline, np.array(TEXTS), LABELS, cv=2, n_jobs=2, scoring="roc_auc").min() > 0.9
    search = GridSearchCV(clone(make()), {"class_weights": [False, True]}, cv=2, refit=False).fit(TEXTS, LABELS)
    assert search.best_score_ > 0.9


@pytest.mark.slow
def test_cleanlab_finds_flipped_labels():
    y = POSITIVE.astype(int)
    y[[3, 20]] ^= 1
    issues = CleanLearning(make(), cv_n_folds=2, seed=0, find_label_issues_kwargs={"n_jobs": 1})
    assert {3, 20} <= set(issues.find_label_issues(np.array(TEXTS), y).label_quality.nsmallest(5).index)


# scikit-learn's other checks fit on numbers.
@pytest.mark.parametrize(
    "check",
    [
        "estimator_cloneable",
        "estimator_repr",
        "estimator_tags_renamed",
        "valid_tag_types",
        "no_attributes_set_in_init",
        "do_not_raise_errors_in_init_or_set_params",
        "parameters_default_constructible",
        "get_params_invariance",
        "set_params",
        "mixin_order",
        "estimators_unfitted",
        "requires_y_none",
    ],
)
def test_scikit_learns_checks(check):
    assert getattr(estimator_checks, f"check_{check}")("HanClassifier", HanClassifier()) is None


def test_misuse():
    with pytest.raises(NotFittedError):
        make().predict(TEXTS)
    with pytest.raises(HanError, match="vectoriser"):
        make().fit(np.ones((80, 3)), LABELS)
    with pytest.raises(HanError, match="Row 79"):
        make().fit(TEXTS, [*LABELS[:-1], None])
    with pytest.raises(ValueError, match="continuous"):
        make().fit(TEXTS, np.linspace(0, 1, 80))


def test_lists_of_labels_and_columns_of_text():
    frame, lists = pd.DataFrame({"title": "a film", "body": TEXTS}), [["a", "b"] if one else ["a"] for one in POSITIVE]
    model = make().fit(frame, lists)
    assert model.classes_.tolist() == ["a", "b"] and model.score(frame, lists) > 0.9
    with pytest.raises(HanError, match="lacks"):
        model.predict(frame.rename(columns={"body": "other"}))
    with pytest.raises(HanError, match="Row 0 of y"):
        make().fit(TEXTS, [np.nan, *LABELS[1:]])
    assert cross_val_score(make(), TEXTS, np.eye(2, dtype=int)[1 * POSITIVE], cv=2, scoring="roc_auc").min() > 0.9
