import pytest
import spacy
import toy_parts  # noqa: F401  Registers them.
from helpers import accuracy, make_rows, module_of

import spacy_han
from spacy_han.training.recipes import load_config


def test_a_toy_embedding_and_a_toy_branch_train_save_and_explain(tmp_path):
    config = load_config("han", None, {"training.max_steps": 100, "initialize.before_init.folds": 2})
    blocks = {"embed": "toy.Initials.v1", "ngrams": "toy.Counts.v1"}
    config["components"]["textcat"]["model"].update({name: {"@architectures": one} for name, one in blocks.items()})
    spacy_han.train(make_rows("en", 200), config=config, out=tmp_path)
    nlp = spacy.load(tmp_path / "model-best")
    found = spacy_han.explain(nlp, "the film was superb on my night", "pos", method="integrated")
    assert found.doc[int(found.token_scores.argmax())].text == "superb" and not (tmp_path / "vectors").exists()
    assert found.token_scores.sum() == pytest.approx(found.logit - found.baseline_logit, rel=0.02)
    for alone in [1, 0], [0, 1]:
        module_of(nlp).calibration.mix[:] = alone
        assert accuracy(nlp) > 0.9
    nlp.get_pipe("textcat").add_label("new")
    assert len(nlp("superb").cats) == 3
