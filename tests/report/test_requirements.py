"""What a team checks before a model ships, and after."""

import random
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import spacy
import srsly
from helpers import FAST, QUICK, QUICK_FOLDED, SAMPLES, han, make_table
from typer.testing import CliRunner

import spacy_han
from spacy_han.cli import app
from spacy_han.decisions.groups import Design
from spacy_han.errors import HanError
from spacy_han.model.provenance import Provenance, as_hashes
from spacy_han.report.examples import spread
from spacy_han.report.significance import chance_of_loss, chance_of_shortfall, paired_difference
from spacy_han.report.slices import cut_slices
from spacy_han.text.near_copies import fingerprint


def make_rows(count, seed, spoilt=None):
    """The labels of the `spoilt` channel are the wrong way round."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        label, other = rng.sample("ab", 2)
        channel = rng.choice(["mail", "mail", "chat", "a.p.p"])
        text = " ".join([*(f"w{rng.randrange(300)}" for _ in range(12)), f"{label}clue"])
        day = date(2025, 1, 1) + timedelta(rng.randrange(365))
        rows.append({"text": text, "label": other if channel == spoilt else label, "channel": channel, "date": day})
    return rows


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("gate")
    settings = FAST | {"training.max_steps": 90}
    spacy_han.train(make_rows(600, 0), out=out, precision=0.9, date_column="none", overrides=settings)
    return out / "model-best"


def test_a_model_says_what_it_learned_from(model):
    trained = spacy.load(model).meta["trained"]
    assert trained.keys() == {"rows", "label_shares", "date", "data_digest", "parent"}
    assert trained["rows"] == 480 and sum(trained["label_shares"].values()) == pytest.approx(1)
    report = spacy_han.evaluate(model, SAMPLES / "tickets-test.csv")
    for shown in str(report), report.to_html():
        assert all(part in shown for part in (str(model), "480 rows", "tickets-test.csv"))
    assert trained["data_digest"] in report.to_html() and trained["data_digest"] not in str(report)
    assert report.to_dict()["model"]["trained"]["data_digest"] == trained["data_digest"]


def test_the_digest_follows_the_rows_and_their_labels_but_not_their_order():
    def digest(rows):
        provenance = Provenance.of_rows(((fingerprint(text), {label: 1.0}) for text, label in rows), "ab", None)
        return provenance.trained["data_digest"]

    rows = [("x", "a"), ("y", "b")]
    assert digest(rows) == digest(rows[::-1]) != digest([("x", "b"), ("y", "a")])


@pytest.mark.parametrize("old, share", [(0, 0), (300, 0.4), (600, 0.8)])
def test_overlap(model, old, share):
    report = spacy_han.evaluate(model, make_rows(600, 0)[:old] + make_rows(600 - old, 1))
    assert report.to_dict()["overlap"] == pytest.approx(share, abs=0.1)
    assert str(report).startswith("The model trained on about") == bool(old)


def test_overlap_says_little_about_one_text(model):
    assert spacy_han.evaluate(model, make_rows(1, 0)).to_dict()["overlap"] is None
    (seen,) = Provenance.of_rows(((fingerprint(str(i)), {}) for i in range(1000)), [], None).filters
    assert len(seen.bits) == 2000 and seen.passes(as_hashes(fingerprint(f"x{i}") for i in range(1000))).mean() > 0.33


def test_slices_and_a_broken_promise(model):
    report = spacy_han.evaluate(model, make_rows(400, 1, spoilt="chat"), by=["Channel", "date"])
    slices = report.to_dict()["slices"]
    assert [(row["value"], row["worse_than_rest"]) for row in slices["channel"]] == [
        ("chat", True),
        ("mail", False),
        ("a.p.p", False),
    ]
    assert slices["channel"][0]["precision"] < 0.1 and slices["channel"][0]["coverage"] > 0.9
    assert [row["value"] for row in slices["date"]] == [f"2025-{month:02}" for month in range(1, 13)]
    assert sum(row["rows"] for row in slices["date"]) == 400
    assert not any(row["worse_than_rest"] for row in slices["date"])
    assert str(report).startswith("Broken promise")
    page = report.to_html()
    assert page.index("Broken promise") < page.index("<h1>") and 'aria-label="Accuracy by date"' in page


def test_a_broken_promise_names_labels_that_the_model_lacks(careful):
    report = spacy_han.evaluate(
        careful, [(text, f"very {label}") for text, label in [("a superb film", "pos"), ("an awful film", "neg")] * 30]
    )
    assert "never saw: very neg, very pos" in str(report).splitlines()[0]


@pytest.mark.parametrize(
    "name, cells, values",
    [
        ("stars", [1, "2", 2.0, None], ["1", "2", "(missing)"]),
        ("price", [f"{i},5 €" for i in range(50)], [f"{i}.5 to {i + 9}.5" for i in range(0, 50, 10)]),
        ("refunds", [0] * 90 + list(range(1, 13)), ["0", "1 to 12"]),
        ("shop_id", [7] * 60 + [8] * 30 + list(range(10, 20)), ["7", "8", "(rare values)"]),
        ("tags", [["a", "b"], ["A"], ["a"], ["b"], []], ["a", "b", "(missing)"]),
        ("at", [datetime(2025, 1, 6, hour) for hour in (9, 10)], ["2025-01-06 09:00", "2025-01-06 10:00"]),
        ("at", [date(2025, 1, day) for day in range(6, 20)], ["week of 2025-01-06", "week of 2025-01-13"]),
        ("at", ["2025-01", "2025-03"], ["2025-01", "2025-03"]),
        ("at", [date(2025, month, 9) for month in range(1, 7)], ["2025 Q1", "2025 Q2"]),
    ],
)
def test_how_a_column_is_cut(name, cells, values):
    assert list(cut_slices(name, cells).rows) == values


def test_a_missed_requirement_exits_with_3_and_still_writes(model, tmp_path):
    pd.DataFrame(make_rows(200, 1, spoilt="chat")).to_csv(tmp_path / "a.csv", index=False)
    command = ["evaluate", model, tmp_path / "a.csv", "--by", "channel", "--output", tmp_path / "m.json"]
    command += ["--require", "slices.channel.a.p.p.accuracy >= 90%", "--require", "labels.a.recall<=0.95"]
    han(*command)
    result = CliRunner().invoke(app, list(map(str, [*command, "--require", "accuracy>=0.9"])))
    assert result.exit_code == 3 and "Missed: accuracy>=0.9" in result.output
    assert [one["met"] for one in srsly.read_json(tmp_path / "m.json")["requirements"]] == [True, True, False]


@pytest.mark.parametrize(
    "condition, cure",
    [
        ("acuracy>=0.9", "nearest names are: accuracy"),
        ("labels.A.recal>=0.9", "labels.a.recall"),
        ("accuracy", "needs the quotes"),
        ("accuracy>=90", "Write 0.9"),
        ("against.difference>=0", "`against=`"),
        ("accuracy>=0", "No model could miss"),
        ("coverage<=1", "No model could miss"),
        ("labels.a.recall>=0", "No model could miss"),
        ("wrong_decisions>=-3", "No model could miss"),
    ],
)
def test_a_wrong_requirement_is_an_error(model, condition, cure):
    with pytest.raises(HanError, match=cure):
        spacy_han.evaluate(model, make_rows(20, 1), require=condition)


@pytest.mark.parametrize("condition", ["abstention.precision>=0", "labels.billing.recall<=1"])
def test_a_figure_with_no_value_is_a_miss(tickets, condition):
    assert not spacy_han.evaluate(tickets / "model-best", [("It is late.", "delivery")], require=condition).passed


@pytest.mark.parametrize("condition", ["against.difference>=-1", "against.coverage_difference>=-1"])
def test_points_are_not_taken_for_a_share(model, condition):
    with pytest.raises(HanError, match="No model could miss.*write -0.01"):
        spacy_han.evaluate(model, make_rows(20, 1), against=model, require=condition)


def test_a_slice_goes_by_its_value_and_one_with_no_rows_is_a_miss(model, tmp_path):
    rows = [row | {"store": 5 + i % 2} for i, row in enumerate(make_rows(100, 1))]
    conditions = [f"slices.store.{value}.accuracy>=0.5" for value in (1, 5, "north")]
    report = spacy_han.evaluate(model, rows, by="store", require=conditions, output=tmp_path / "m.json")
    assert [row["met"] for row in srsly.read_json(tmp_path / "m.json")["requirements"]] == [False, True, False]
    assert not report.passed
    with pytest.raises(HanError, match="nearest names are: slices.store.5.accuracy"):
        spacy_han.evaluate(model, rows, by="store", require="slices.store.5.acuracy>=0.5")


def test_a_graph_with_other_labels_is_refused_as_a_pipeline_is(model, tickets, tmp_path):
    spacy_han.export(tickets / "model-best", tmp_path / "live.onnx")
    for other in tickets / "model-best", tmp_path / "live.onnx":
        with pytest.raises(HanError, match="none of this model's labels"):
            spacy_han.evaluate(model, make_rows(20, 1), against=other)


def test_two_equal_models_seldom_differ_on_the_rows_of_a_few_customers():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(20), 50)
    design = Design(groups)
    pairs = [rng.random((2, 1000)) < rng.beta(8, 2, (2, 20))[:, groups] for _ in range(400)]
    assert np.mean([paired_difference(*pair)["verdict"] != "noise" for pair in pairs]) > 0.25
    assert np.mean([paired_difference(*pair, design)["verdict"] != "noise" for pair in pairs]) < 0.07
    assert np.mean([chance_of_loss(*pair, design) < 0.05 for pair in pairs]) < 0.07
    half = design.rows(slice(200))
    assert np.mean([chance_of_shortfall(right[:200], half, right.sum(), 1000) < 0.05 for right, _ in pairs]) < 0.07
    assert paired_difference(pairs[0][0], pairs[0][1] & (rng.random(1000) < 0.7), design)["verdict"] == "better"


def test_a_comparison_takes_its_groups_from_either_model(model):
    def with_shops(rows):
        return [row | {"shop": f"{row['channel']} {i % 2}"} for i, row in enumerate(rows)]

    rows = with_shops(make_rows(300, 1, spoilt="chat"))
    ignorant = with_shops([row | {"text": row["text"][:-5]} for row in make_rows(100, 2)])
    grouped, plain = (spacy_han.train(ignorant, date_column="none", group_column=name) for name in ("shop", None))

    def width(first, second):
        return np.ptp(spacy_han.evaluate(first, rows, against=second).to_dict()["against"]["interval"])

    assert width(model, grouped) == pytest.approx(width(grouped, model)) and width(model, grouped) > 2 * width(
        model, plain
    )


def test_against_compares_decisions_labels_and_slices(model):
    rows = make_rows(300, 1, spoilt="chat")
    truths = {row["text"]: row["label"] for row in rows}

    @spacy.Language.component("oracle")
    def oracle(doc):
        doc.cats = {label: 0.4 if label == truths[doc.text] else 0.1 for label in "ab"}
        return doc

    other = spacy.blank("en")
    other.add_pipe("oracle")
    metrics = spacy_han.evaluate(model, rows, against=other, by="channel").to_dict()
    against = metrics["against"]
    assert (against["precision"], against["coverage"], against["wrong_decisions"]) == (1, 1, 0)
    assert against["wrong_decisions_difference"] == metrics["wrong_decisions"] > 50
    assert against["worse_labels"] == ["a", "b"]
    assert [(row["column"], row["value"]) for row in against["worse_slices"]] == [("channel", "chat")]


def test_examples_are_spread_over_kinds_and_unlike_each_other():
    first = ["My parcel has not come yet.", "RE: My parcel has not come yet.", "Where is it?", "It broke."]
    assert spread([first, ["I paid twice."]], 3, str) == [first[0], "I paid twice.", "Where is it?"]


def test_predict_ends_with_shares_and_claims_no_accuracy(model, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(row["text"] for row in make_rows(200, 1) if row["label"] == "a"))
    lines = [line.split() for line in han("predict", model, tmp_path / "a.txt", tmp_path / "b.csv").splitlines()]
    own = next(line for line in lines if line[:1] == ["a"])
    assert own[1] == "100.0%" and 40 < float(own[2][:-1]) < 60
    assert any(line[:1] == ["(coverage)"] for line in lines) and not any("accuracy" in line for line in lines)


def test_a_random_sample_is_like_the_traffic(model, tmp_path):
    rows = [{"text": "aclue again"}] * 500 + [{"text": row["text"]} for row in make_rows(500, 1)]
    srsly.write_jsonl(tmp_path / "a.jsonl", rows)
    output = han("suggest", model, tmp_path / "a.jsonl", tmp_path / "b.csv", "--random", "--n", 400)
    is_copy = pd.read_csv(tmp_path / "b.csv").text == "aclue again"
    assert "within 4.9 points" in output and np.mean(is_copy[:200]) == pytest.approx(0.5, abs=0.1)


def test_a_weighted_report_says_so_and_its_counts_agree(tmp_path):
    rows = [row | {"label": "pos"} if i % 7 == 0 else row for i, row in enumerate(make_table())]
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    flags = "--weight-column", "worth", "--date-column", "none"
    output = han("train", tmp_path / "a.csv", tmp_path / "out", *flags, *QUICK_FOLDED)
    assert "The weights of these 200 rows add up to 399." in output
    metrics = srsly.read_json(tmp_path / "out" / "dev-metrics.json")
    (_, missed), (taken, _) = metrics["confusion"]["matrix"]
    assert metrics["wrong_decisions"] == missed + taken > 0


def test_a_model_that_decides_nothing_is_not_exported_in_silence(tmp_path):
    han("train", SAMPLES / "tickets.csv", tmp_path, "--precision", 0.99, *QUICK)
    assert "abstains on every text" in han("export", tmp_path / "model-best", tmp_path / "a.onnx")


def test_explaining_one_row_with_its_columns(tmp_path):
    spacy_han.train(make_table(), out=tmp_path, feature_column="stars", date_column="none", overrides=FAST)
    (tmp_path / "a.csv").write_text("text,stars\nA superb film.,3\n")
    assert "stars: 3" in han("explain", tmp_path / "model-best", "--input", tmp_path / "a.csv")
    assert "--input" in han("explain", tmp_path / "model-best", "A superb film.")
