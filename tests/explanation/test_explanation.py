import json
import random
import re

import numpy as np
import pytest
import spacy
import srsly
import torch
from helpers import CLUES, CNN, HAN, QUICK, SAMPLES, add_classifier, han, make_rows, module_of, train, weights_of
from spacy import displacy
from spacy.tokens import DocBin

from spacy_han import explain, explain_many, predict
from spacy_han.errors import HanError
from spacy_han.explanation.drivers import find_drivers
from spacy_han.explanation.explanations import view_of
from spacy_han.explanation.faithfulness import measure_faithfulness
from spacy_han.report.terminal_reasons import format_explanation


def texts_for(nlp, count=6):
    return [text for text, _ in make_rows(nlp.lang, count, seed=3)]


def test_the_clue_speaks_for_its_label_and_against_the_other(nlp):
    text = texts_for(nlp)[0]
    found, other = (
        explain(nlp, text, method="integrated"),
        explain(nlp, nlp.make_doc(text), "neg", method="integrated"),
    )
    assert found.label == "pos" and found.doc[int(found.token_scores.argmax())].text == CLUES[nlp.lang]["pos"]
    np.testing.assert_allclose(other.token_scores, -found.token_scores, atol=1e-4)
    assert found.cats == found.doc.cats == pytest.approx(nlp(text).cats, abs=1e-5)
    np.testing.assert_allclose([found.attention, found.doc._.attention], [nlp(text)._.attention] * 2, atol=1e-5)
    sums = [found.token_scores[span.start : span.end].sum() for span in found.sentences]
    np.testing.assert_allclose(found.sentence_scores, sums, atol=1e-5)


def check_sums(nlp):
    baselines = []
    for method in "gradient", "integrated":
        for why in explain_many(nlp, texts_for(nlp), "pos", method=method):
            assert why.baseline_logit + why.token_scores.sum() == pytest.approx(why.logit, abs=1e-3)
            assert 1 / (1 + np.exp(-why.logit)) == pytest.approx(nlp(why.doc.text).cats["pos"], abs=1e-5)
            baselines.append(why.baseline_logit)
    assert np.ptp(baselines) < 1e-6


def test_the_baseline_and_the_scores_add_up_to_the_logit(nlp):
    check_sums(nlp)


@pytest.mark.parametrize("name", ["han", "flat"])
def test_they_add_up_for_multi_label(name, trained):
    check_sums(trained(name, multi=True))


def test_they_add_up_among_several_labels_and_the_baseline_is_a_text_with_nothing_known(tickets):
    nlp = spacy.load(tickets / "model-best")
    why = explain(nlp, "The app crashed, so I was charged twice for a late parcel.")
    assert why.baseline_logit + why.token_scores.sum() == pytest.approx(why.logit, abs=1e-3)
    unknown = explain(nlp, "qqq", why.label)
    assert abs(unknown.logit - unknown.baseline_logit) < 0.5 and unknown.baseline_logit == why.baseline_logit


def test_batches_and_odd_texts(nlp):
    texts = ["", " ", "x", *texts_for(nlp)]
    with torch.no_grad():
        together = explain_many(nlp, iter(texts))
    for text, found in zip(texts, together, strict=True):
        np.testing.assert_allclose(found.token_scores, explain(nlp, text).token_scores, atol=1e-4)
        assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["text"] == text
        assert found.to_html().startswith("<!doctype html>")


def test_explaining_changes_nothing(nlp):
    before = weights_of(nlp)
    explain_many(nlp, texts_for(nlp))
    torch.testing.assert_close(weights_of(nlp), before, atol=0, rtol=0)
    assert all(parameter.grad is None for parameter in module_of(nlp).parameters())
    assert not any(gradient.any() for _, gradient in nlp.get_pipe("textcat").model.get_gradients().values())


def test_over_a_listener_and_beside_another_classifier():
    nlp = spacy.blank("en")
    nlp.add_pipe("tok2vec", config={"model": CNN})
    add_classifier(nlp, HAN | {"embed": {"@architectures": "spacy.Tok2VecListener.v1", "width": 12}})
    check_sums(train(nlp))
    add_classifier(nlp, HAN, name="second")
    with pytest.raises(HanError, match="textcat, second"):
        explain(train(nlp, steps=0), "a film")
    assert len(explain(nlp, "a film", component="second").token_scores) == 2


def test_wrong_arguments(trained):
    for arguments, message in ({"label": "good"}, "pos, neg"), ({"method": "lime"}, "integrated"):
        with pytest.raises(HanError, match=message):
            explain(trained("han"), "a film", **arguments)


def test_explanations_are_more_faithful_than_chance(trained):
    nlp = trained("han")
    found = measure_faithfulness(nlp, explain_many(nlp, texts_for(nlp, 30)))
    assert found["gradient"]["comprehensiveness"] > found["random"]["comprehensiveness"] + 0.1
    assert found["gradient"]["sufficiency"] < found["random"]["sufficiency"] - 0.1


def test_a_planted_signature_is_found(tmp_path):
    rng, rows = random.Random(0), []
    for text, _ in make_rows("en", 120):
        urgent = rng.random() < 0.5
        rows.append({"text": text + " Regards Morticia" * urgent, "label": "urgent" if urgent else "calm"})
    srsly.write_jsonl(tmp_path / "a.jsonl", rows)
    han("train", tmp_path / "a.jsonl", tmp_path, *QUICK)
    output = han("explain", tmp_path / "model-best", "--input", tmp_path / "a.jsonl", "--output", tmp_path / "a.json")
    top = srsly.read_json(tmp_path / "a.json")["drivers"]["urgent"][:2]
    assert {row["word"] for row in top} == {"regards", "morticia"} and "morticia" in output
    assert (top[0]["inside"], top[0]["outside"]) == (1, 0)


def test_a_chinese_signature_is_listed_as_whole_words(trained):
    nlp = trained("flat")
    docs = [nlp.make_doc(text) for text in ["房间很好 VIP88"] * 20 + ["早餐很差"] * 20]
    drivers = find_drivers(nlp, docs, [["pos"]] * 20 + [["neg"]] * 20, component="textcat", method="gradient")
    listed = {row["word"] for rows in drivers.values() for row in rows}
    assert listed and listed <= {"房间", "很", "好", "很好", "vip88", "早餐", "差", "很差"}


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.txt", "Hello, my parcel is late.\nThanks, but the app crashes.\n"),
        ("a.csv", 'text,label\n"Hello, my parcel is late.",\n"Thanks, but the app crashes.",bug\n'),
        ("a.csv", 'text,rating\n"Hello, my parcel is late.",\n"Thanks, but the app crashes.",4\n'),
    ],
)
def test_every_row_of_a_file_is_explained_whole(name, content, tickets, tmp_path):
    (tmp_path / name).write_text(content)
    output = han("explain", tickets / "model-best", "--input", tmp_path / name)
    assert "Hello, my parcel is late.\n" in output and "Thanks, but the app crashes.\n" in output
    assert "not that file" in han("explain", tickets / "model-best", tmp_path / name)


def test_the_terminal_gets_colour_only_from_us(tickets, trained):
    output = han("explain", tickets / "model-best", "The parcel is \x1b[2J late.", "--label", "Delivery")
    assert (
        output.startswith("This is delivery (")
        and re.search("because of “[^”]*parcel", output)
        and "\x1b" not in output
    )
    coloured = format_explanation(view_of(explain(trained("han"), "a superb \x1b[2J film")), colour=True)
    assert "msuperb\x1b[0m" in coloured and "\x1b[2J" not in coloured


LONG = "We met on Monday. " * 20 + "The parcel is late.\n\n\n" + "Nothing else is new. " * 10 + "The app crashes."


def test_a_long_text_gets_a_summary_that_adds_up(tickets):
    output = han("explain", tickets / "model-best", LONG, "--label", "delivery")
    assert output.strip() == str(explain(tickets / "model-best", LONG, "delivery"))
    rows = [line for line in output.splitlines() if re.match(r".{11} *[-+]\d", line)]
    assert len(rows) <= 10 and rows[0].endswith("The parcel is late.") and "baseline" in rows[-2]
    *parts, total = (float(row[11:19]) for row in rows)
    assert sum(parts) == pytest.approx(total, abs=0.05)
    assert han("explain", tickets / "model-best", LONG, "--all-sentences").count("We met on Monday.") == 20


def test_top_sentences_have_scores_and_offsets(tickets):
    (row,) = predict(tickets / "model-best", [LONG], top_sentences=2)
    assert [LONG[span["start"] : span["end"]] for span in row["top_sentence_spans"]] == row["top_sentences"]
    best = explain(tickets / "model-best", LONG).sentence_scores.max()
    assert row["top_sentence_spans"][0]["score"] == pytest.approx(best, abs=1e-3)


def test_the_report_says_what_each_part_adds(tickets, tmp_path):
    output = han("train", SAMPLES / "tickets.csv", tmp_path)
    assert re.search(r"alone: network \d\S+%, n-grams \d\S+%. Always guessing the commonest label: 33.\d%", output)
    alone = srsly.read_json(tickets / "dev-metrics.json")["alone"]
    assert list(alone) == ["network", "n-grams", "commonest label"] and alone["n-grams"] > alone["commonest label"]


@pytest.mark.parametrize("n_process", [1, 2])
def test_the_explainer_leaves_evidence_on_docs(tickets, n_process, tmp_path):
    nlp = spacy.load(tickets / "model-best")
    nlp.add_pipe("han_explainer")
    nlp.to_disk(tmp_path)
    texts = ["Good morning. The parcel is late.", "", "I was charged twice."]
    expected = explain_many(tickets / "model-best", texts)
    docs = spacy.load(tmp_path).pipe(texts, n_process=n_process, batch_size=2)
    stored = DocBin(docs=docs, store_user_data=True).to_bytes()
    docs = list(DocBin().from_bytes(stored).get_docs(nlp.vocab))
    for doc, why in zip(docs, expected, strict=True):
        np.testing.assert_allclose(doc._.evidence, why.token_scores, atol=1e-4)
        assert [token._.evidence for token in doc] == doc._.evidence.tolist() and doc._.evidence_label == why.label
        assert doc[:]._.evidence + doc._.evidence_baseline == pytest.approx(why.logit, abs=1e-3)
    strongest = docs[0].spans["evidence"][0]
    assert "parcel" in strongest.text and strongest.label_ == "delivery" and strongest._.evidence > 0
    assert "delivery" in displacy.render(docs[0], "span", options={"spans_key": "evidence"})
    assert nlp.make_doc("a")._.evidence is None
