import json
import random

import numpy as np
import pytest
import spacy
import srsly
import torch
from helpers import CLUES, CNN, HAN, QUICK, add_classifier, han, make_rows, module_of, train, weights_of

from spacy_han import explain, explain_many
from spacy_han.errors import HanError
from spacy_han.explanation.attribution import _Run
from spacy_han.explanation.explanations import view_of
from spacy_han.explanation.faithfulness import measure_faithfulness
from spacy_han.report.terminal import format_explanation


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
    for found in explain_many(nlp, texts_for(nlp), method="integrated"):
        assert found.token_scores.sum() == pytest.approx(found.logit - found.baseline_logit, rel=0.02)
        assert 1 / (1 + np.exp(-found.logit)) == pytest.approx(found.cats[found.label], abs=1e-5)


def test_integrated_gradients_add_up(nlp):
    check_sums(nlp)


@pytest.mark.parametrize("name", ["han", "flat"])
def test_integrated_gradients_add_up_for_multi_label(name, trained):
    check_sums(trained(name, multi=True))


@pytest.mark.parametrize("name", ["han", "flat", "han-zh"])
def test_the_default_method_is_the_derivative_along_the_input(name, trained):
    nlp = trained(name)
    found = explain(nlp, texts_for(nlp)[0])
    run = _Run(found._component, [found.doc], np.array([0]))
    assert found.token_scores.sum() == pytest.approx((run.at(1.01)[0] - run.at(0.99)[0])[0] / 0.02, rel=0.02, abs=1e-3)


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


def test_the_terminal_gets_colour_only_from_us(tickets, trained):
    output = han("explain", tickets / "model-best", "The parcel is \x1b[2J late.", "--label", "Delivery")
    assert output.startswith("This is delivery (") and "because of “parcel" in output and "\x1b" not in output
    coloured = format_explanation(view_of(explain(trained("han"), "a superb \x1b[2J film")), colour=True)
    assert "msuperb\x1b[0m" in coloured and "\x1b[2J" not in coloured
