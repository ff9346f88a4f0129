"""A start from the labels' names."""

import json

import pandas as pd
import pytest
import spacy
import torch
from helpers import FAST, FOLDED, QUICK, han, make_rows, module_of

import spacy_han
from spacy_han.errors import HanError
from spacy_han.io.data import Data
from spacy_han.io.options import ReadOptions
from spacy_han.training.zero_shot import sample_unlabelled

NAMES = {"pos": "superb", "neg": "awful"}
PILE = [text for text, _ in make_rows("en", 300, seed=4)]


def test_names_and_a_pile_make_an_ordinary_model_that_claims_no_accuracy(tiny_encoder, tmp_path):
    pd.DataFrame({"text": PILE}).to_csv(pile := tmp_path / "pile.csv", index=False)
    pd.DataFrame(NAMES.items(), columns=["label", "description"]).to_csv(names := tmp_path / "labels.csv", index=False)
    flags = "--unlabelled", pile, "--label-descriptions", names, "--encoder", tiny_encoder, *QUICK
    output, nlp = han("train", tmp_path / "out", *flags), spacy.load(tmp_path / "out" / "model-best")
    assert "suggest" in output and "ccuracy" not in output and not nlp.meta["performance"]
    assert set(json.loads((tmp_path / "out" / "guesses.json").read_text())["labels"]) == set(NAMES)
    assert spacy_han.evaluate(nlp, make_rows("en", 100, seed=5)).accuracy > 0.8
    assert len(spacy_han.suggest(nlp, PILE, n=5)) == 5 and spacy_han.explain(nlp, "a superb film").label == "pos"
    assert "--precision" in han("train", tmp_path / "other", *flags, "--precision", 0.9, fails=True)
    assert "--label-column" in han("train", pile, tmp_path / "other", *flags, fails=True)


def test_several_labels_for_a_text(tiny_encoder):
    given = {"unlabelled": PILE, "label_descriptions": NAMES, "encoder": tiny_encoder, "overrides": FAST}
    nlp = spacy_han.train(None, multi_label=True, **given)
    assert nlp.pipe_names[-1] == "textcat_multilabel" and "pos" in nlp("a superb film.")._.decision


def test_codes_say_nothing(tiny_encoder):
    with pytest.raises(HanError, match="codes"):
        spacy_han.train(None, unlabelled=PILE, label_descriptions=["0", "1"], encoder=tiny_encoder)


def test_a_described_label_with_no_row_can_be_predicted(tiny_encoder):
    given = {"unlabelled": PILE, "encoder": tiny_encoder, "overrides": FOLDED}
    nlp = spacy_han.train(make_rows("en", 8), label_descriptions=NAMES | {"social": "friend"}, **given)
    assert nlp("friend friend").cats["social"] > 3 * nlp("a superb night").cats["social"]


@pytest.mark.parametrize("is_used", [True, False])
def test_the_pile_is_used_only_where_it_helps(is_used, tiny_encoder, monkeypatch):
    guesses = torch.eye(2)[
        [int(("superb" in text) == is_used) for text in sample_unlabelled(Data(PILE, ReadOptions(), labelled=False))]
    ]
    monkeypatch.setattr("spacy_han.model.branches.encoder.guess_labels", lambda *_: guesses)
    given = {"unlabelled": PILE, "encoder": tiny_encoder, "overrides": FOLDED}
    nlp = spacy_han.train(make_rows("en", 12), label_descriptions=NAMES, **given)
    assert ("unlabelled" in module_of(nlp).branches[2].readers[0].state) == is_used
    copy = spacy.util.load_model_from_config(nlp.config, auto_fill=True).from_bytes(nlp.to_bytes())
    assert copy(PILE[0]).cats == pytest.approx(nlp(PILE[0]).cats)
