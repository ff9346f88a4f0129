"""A table's other columns, and its rows' weights."""

import logging
import random

import numpy as np
import pandas as pd
import pytest
import spacy
from helpers import FAST, FOLDED, QUICK, han
from spacy.cli.train import train as spacy_train
from spacy.tokens import DocBin

import spacy_han
from spacy_han.errors import HanError, HanWarning
from spacy_han.pipeline.components import find_classifier
from spacy_han.sklearn import HanClassifier

FEATURES = ["plan", "price", "tags", "vip"]


def make_rows(count, seed=0):
    """The text has a clue that is right four times in five. The plan or the price nearly always is."""
    rng = random.Random(seed)
    rows = []
    for i in range(count):
        label, other = rng.sample("ab", 2)
        words = [*(f"w{rng.randrange(200)}" for _ in range(8)), f"{label if rng.random() < 0.8 else other}clue"]
        price = f"{rng.gauss(1000 if label == 'a' else 1400, 150):,.2f} €".translate(str.maketrans(",.", ".,"))
        plan = {"a": "Pro", "b": "Free"}[label] if i % 3 else None
        cells = {"plan": plan, "price": price, "tags": "|".join(rng.sample("xyz", 2)), "vip": rng.choice(["yes", "No"])}
        rows.append({"text": " ".join(words), "label": label, **cells})
    return rows


TEST = make_rows(300, seed=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rows = make_rows(500)
    rows[1]["plan"] = "Jane Roe"
    out = tmp_path_factory.mktemp("columns")
    spacy_han.train(rows, feature_column=FEATURES, precision=0.9, out=out, overrides=FOLDED)
    return out / "model-best"


def with_columns(nlp, row):
    doc = nlp.make_doc(row["text"])
    doc._.columns = {name: row[name] for name in FEATURES}
    return doc


def test_columns_help_in_a_table_and_on_a_doc(model):
    nlp = spacy.load(model)
    report = spacy_han.evaluate(nlp, TEST).to_dict()
    assert report["accuracy"] > 0.93 and report["coverage"] > 0.9
    for row in spacy_han.predict(nlp, TEST[:10]):
        assert nlp(with_columns(nlp, row)).cats == pytest.approx(row["cats"], abs=1e-5)
    assert b"Jane" not in (model / "textcat" / "model").read_bytes()


def test_a_text_alone_has_its_own_mix_and_promise(model):
    docs = list(spacy.load(model).pipe(row["text"] for row in TEST))
    plain = spacy_han.evaluate(spacy_han.train(make_rows(500), overrides=FOLDED), TEST).accuracy
    assert np.mean([max(doc.cats, key=doc.cats.get) == row["label"] for doc, row in zip(docs, TEST)]) > plain - 0.02
    assert all(doc._.decision is None for doc in docs)


def test_a_lacking_column_is_named_and_an_unseen_value_is_missing(model):
    with pytest.raises(HanError, match="lacks these feature columns: 'price'"):
        spacy_han.predict(model, pd.DataFrame(TEST).drop(columns="price"))
    unseen, missing, spelt, usual = spacy_han.predict(
        model, [TEST[0] | {"plan": one} for one in ("Gold", None, " PRO", "Pro")]
    )
    assert unseen["cats"] == missing["cats"] != usual["cats"] == spelt["cats"]
    with pytest.warns(HanWarning, match="'price' holds numbers"):
        spacy_han.predict(model, [TEST[0] | {"price": "cheap"}])


def test_the_graph_takes_the_columns(model, tmp_path):
    spacy_han.export(model, tmp_path / "a.onnx")
    rows = [*TEST[:40], TEST[0] | dict.fromkeys(FEATURES), TEST[1] | {"text": ""}, TEST[2]]
    for some in rows, rows[:1], rows[40:41]:
        for found, expected in zip(spacy_han.predict(tmp_path / "a.onnx", some), spacy_han.predict(model, some)):
            assert (
                found["cats"] == pytest.approx(expected["cats"], abs=1e-4) and found["decision"] == expected["decision"]
            )


def test_each_column_has_its_evidence(model):
    nlp = spacy.load(model)
    found = spacy_han.explain(nlp, with_columns(nlp, TEST[1]), TEST[1]["label"], method="integrated")
    assert found.column_scores["plan"] > 1 and found.column_scores["vip"] == 0
    assert found.to_dict()["columns"][0]["name"] in ("plan", "price") and TEST[1]["price"] in found.to_html()
    assert spacy_han.explain(nlp, TEST[1]["text"]).column_scores == {}


def test_it_is_off_unasked_but_hinted_at(caplog):
    with caplog.at_level(logging.INFO, "spacy_han"):
        nlp = spacy_han.train(make_rows(300), overrides=FAST)
    assert "feature_column='plan'" in caplog.text and "gives the label away" in caplog.text
    assert find_classifier(nlp).classifier.feature_columns == []


def test_docbins_carry_columns_and_weights_to_spacy_train(tmp_path):
    rows = [row | {"n": 2} for row in make_rows(300)]
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    flags = ["--feature-column", "Plan", "--feature-column", "price", "--weight-column", "n"]
    assert "'price' as numbers" in han("convert", tmp_path / "a.csv", tmp_path, *flags)
    doc = next(DocBin().from_disk(tmp_path / "dev.spacy").get_docs(spacy.blank("en").vocab))
    assert doc._.columns.keys() == {"plan", "price"}
    (tmp_path / "han.cfg").write_text(han("config", "han"))
    paths = {f"paths.{part}": str(tmp_path / f"{part}.spacy") for part in ("train", "dev")}
    spacy_train(tmp_path / "han.cfg", tmp_path / "out", overrides=FAST | paths)
    han("calibrate", tmp_path / "out" / "model-best", tmp_path / "dev.spacy")
    for data in TEST, tmp_path / "test.spacy":
        assert spacy_han.evaluate(tmp_path / "out" / "model-best", data).accuracy > 0.88


def test_continuing_keeps_columns_and_can_add_them(model):
    more = [row | {"plan": "Gold"} if row["label"] == "a" else row for row in make_rows(200, seed=2)]
    nlp = spacy_han.train(more, from_=model, dev=0.2, overrides={"training.max_steps": 10})
    assert find_classifier(nlp).classifier.branches[-1].encoding.columns[0].values[-1] == "Gold"
    assert spacy_han.evaluate(nlp, TEST).accuracy > 0.9
    plain = spacy_han.train(make_rows(100), overrides=FOLDED)
    nlp = spacy_han.train(
        make_rows(200, seed=2), from_=plain, feature_column="price", overrides={"training.max_steps": 10}
    )
    assert spacy_han.evaluate(nlp, TEST).accuracy > 0.85


def test_a_student_an_audit_and_the_estimator(model):
    pile = pd.DataFrame(make_rows(400, seed=3)).drop(columns="label")
    assert spacy_han.evaluate(spacy_han.distill(model, pile, overrides=FAST), TEST).accuracy > 0.9
    rows = make_rows(300)
    rows[1]["label"] = "ba"["ab".index(rows[1]["label"])]
    assert 1 in [row["row"] for row in spacy_han.audit(rows, feature_column=FEATURES, overrides=FOLDED)[:4]]
    train, test = pd.DataFrame(make_rows(300)), pd.DataFrame(TEST)
    estimator = HanClassifier(feature_column=["plan", "price"], overrides=FOLDED)
    names = ["text", "plan", "price"]
    assert estimator.fit(train[names], train.label).score(test[names], test.label) > 0.9


@pytest.mark.parametrize("folds", [0, 2])
def test_a_weight_of_3_acts_like_three_copies_in_every_branch(folds, tiny_encoder):
    """Each text has both labels, so a branch should learn their odds."""
    rows = [
        {"text": text, "label": label, "plan": plan, "n": 3 if (label == "a") == (plan == "Pro") else 1}
        for text, plan in (("a superb film", "Pro"), ("an awful night", "Free"))
        for label in "ab"
    ]
    rows = [row | {"text": f"{row['text']} {i}"} for row in rows for i in range(40)]
    settings = FOLDED | {"initialize.before_init.folds": folds, "training.max_steps": 150, "training.dropout": 0}
    settings["training.eval_frequency"] = 150  # Otherwise a model from before the network has learned can be the best.
    keywords = {"feature_column": "plan", "weight_column": "n", "encoder": tiny_encoder}
    nlp = spacy_han.train(rows, overrides=settings, **keywords)
    classifier = find_classifier(nlp).classifier
    logits = classifier.predict(classifier.read_texts(["a superb film 7"], columns=[{"plan": "Pro"}]))[0].logits[0]
    assert (logits[:, 0] - logits[:, 1] > 0.3).all()
    assert spacy_han.predict(nlp, rows[:1])[0]["cats"]["a"] == pytest.approx(0.75, abs=0.1)
    assert nlp.meta["performance"]["accuracy"] == pytest.approx(0.75, abs=0.1)


def test_weights_are_no_more_evidence_than_their_rows():
    reports = [
        spacy_han.train(
            [row | {"n": n(i)} for i, row in enumerate(make_rows(200))], weight_column="n", overrides=FOLDED
        ).meta["performance"]
        for n in (lambda i: 1, lambda i: 9 if i % 2 else 3)
    ]
    even, weighted = (high - low for low, high in (report["accuracy_interval"] for report in reports))
    assert even < weighted < 1.5 * even


@pytest.mark.parametrize("weight, cause", [(-1, "is '-1'"), (None, "is missing"), ("many", "is 'many'")])
def test_a_wrong_weight_names_its_row(weight, cause, tmp_path):
    pd.DataFrame([row | {"n": weight if i == 4 else 1} for i, row in enumerate(TEST)]).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert f"a.csv, row 6: the weight in 'n' {cause}" in han(
        "train", tmp_path / "a.csv", tmp_path / "out", "--weight-column", "n", *QUICK, fails=True
    )


def test_a_weight_of_0_leaves_its_row_out():
    rows = make_rows(60)
    with pytest.warns(HanWarning, match="a weight of 0: 20"):
        estimator = HanClassifier(dev=0, overrides=FAST).fit(
            [row["text"] for row in rows], [row["label"] for row in rows], sample_weight=[0, 1, 2] * 20
        )
    assert estimator.nlp_.meta["trained"]["rows"] == 40


def test_labelling_some_rows_again_gives_the_same_rows(model, tmp_path):
    pile = [{name: cell for name, cell in row.items() if name != "label"} for row in make_rows(60, seed=5)]
    for name in "first.csv", "second.csv":
        spacy_han.label(pile, teacher=model, n=10, output=tmp_path / name)
    assert (tmp_path / "first.csv").read_text() == (tmp_path / "second.csv").read_text()
