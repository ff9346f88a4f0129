"""The losses' values, and soft labels."""

import numpy as np
import pytest
import spacy
import srsly
import torch
from helpers import QUICK, han
from hypothesis import given
from hypothesis import strategies as st
from spacy.cli.train import train as spacy_train

from spacy_han.nn.losses import cross_entropy, probabilities, squared_hinge
from spacy_han.pipeline.thinc_model import predict_docs


def value_and_gradient(loss, logits, targets, weights, exclusive):
    logits = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    value = loss(logits, torch.tensor(targets).double(), torch.tensor(weights).double(), exclusive)
    return value.item(), torch.autograd.grad(value, logits)[0].flatten().tolist()


@pytest.mark.parametrize("exclusive", [False, True])
def test_the_hinge_on_hard_labels(exclusive):
    # The margins are 0.5, -2 and 1, so they fall short by 0.5, 0 and 2.
    value, gradient = value_and_gradient(squared_hinge, [[2, -8, 4]], [[1, 0, 0]], [[1, 1, 1]], exclusive)
    assert value == pytest.approx((0.5**2 + 2**2) / 2) and gradient == pytest.approx([-0.5 / 4, 0, 2 / 4])


@pytest.mark.parametrize("loss", [cross_entropy, squared_hinge])
def test_an_unknown_label_has_no_gradient(loss):
    _, gradient = value_and_gradient(loss, [[1, 1]], [[0, 0]], [[1, 0]], False)
    assert gradient[0] > 0 and gradient[1] == 0


@given(
    st.lists(st.floats(0.1, 0.9), min_size=2, max_size=5),
    st.booleans(),
    st.sampled_from([cross_entropy, squared_hinge]),
)
def test_each_loss_is_lowest_at_the_soft_target(values, exclusive, loss):
    targets = torch.tensor([values], dtype=torch.float64) / (sum(values) if exclusive else 1)
    logits = torch.zeros_like(targets)
    for _ in range(300):
        gradient = value_and_gradient(loss, logits.tolist(), targets.tolist(), [[1] * len(values)], exclusive)[1]
        logits -= 2 * torch.tensor([gradient])
    torch.testing.assert_close(probabilities(logits, exclusive), targets, atol=0.01, rtol=0)


@pytest.mark.parametrize("way, folds", [("spacy han train", 3), ("spacy train", 0)])
@pytest.mark.parametrize("wanted", [[[0.7, 0.3], [0.2, 0.8]], [[0.7, 0.9], [0.2, 0.4]]], ids=["exclusive", "multi"])
def test_every_branch_learns_soft_labels(way, folds, wanted, tmp_path):
    texts, exclusive = ["a superb film", "one awful night"], sum(wanted[0]) == 1
    srsly.write_jsonl(
        tmp_path / "a.jsonl", [{"text": t, "cats": dict(zip("ab", w))} for t, w in zip(texts, wanted)] * 8
    )
    steps = ["--training.max_steps", 200, "--training.eval_frequency", 100, "--training.dropout", 0]
    steps += ["--initialize.before_init.folds", folds]
    han("train", tmp_path / "a.jsonl", tmp_path, "--dev", tmp_path / "a.jsonl", *QUICK, *steps)
    if way == "spacy train":
        spacy_train(tmp_path / "config.cfg", tmp_path)
    nlp = spacy.load(tmp_path / "model-best")
    logits = predict_docs(nlp.pipeline[-1][1].model, list(map(nlp.make_doc, texts))).logits
    for branch in torch.from_numpy(logits).unbind(1):
        np.testing.assert_allclose(probabilities(branch, exclusive), wanted, atol=0.06)
    np.testing.assert_allclose([list(nlp(text).cats.values()) for text in texts], wanted, atol=0.06)
