"""A pretrained encoder, inside the classifier or behind a listener."""

import copy
import random

import numpy as np
import pytest
import spacy
import srsly
import torch
from helpers import (
    HAN,
    ROOT,
    SAMPLES,
    accuracy,
    add_classifier,
    features_of,
    han,
    make_examples,
    make_rows,
    module_of,
    scores,
    train,
    weights_of,
)
from spacy.tokens import DocBin, Span
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as spacy_train
from thinc.api import Adam

from spacy_han import errors, explain
from spacy_han.errors import HanError
from spacy_han.nn.mode import Mode
from spacy_han.nn.packed_linear import with_packed_layers

pytest.importorskip("spacy_transformers")
pytestmark = pytest.mark.slow

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
EMBED = {"@architectures": "spacy-han.TransformerEmbed.v1", "name": ENCODER, "window": 32, "windows_at_once": 4}


def build(steps, **embed):
    nlp = spacy.blank("en")
    add_classifier(nlp, HAN | {"embed": EMBED | embed})
    return train(nlp, steps=steps)


@pytest.fixture(scope="module")
def frozen():
    return build(20, frozen=True)


def test_windows_hold_whole_sentences_and_every_piece(frozen):
    doc = frozen.make_doc("The film was long. " * 13 + "word " * 70 + "[SEP] unbelievably")
    columns, tokenizer = features_of(frozen, doc.text), module_of(frozen).branches[0].embedding.pieces.tokenizer
    assert columns["windows"].values.tolist()[:4] == [32, 32, 7, 32]
    real = columns["owners"].values >= 0
    assert columns["ids"].values[real].tolist() == tokenizer.encode(doc.text, add_special_tokens=False).ids
    assert set(columns["owners"].values[real]) == set(range(len(doc)))


def test_evidence_after_the_512th_piece_decides(frozen):
    rng, optimizer, filler = random.Random(0), Adam(0.01), "the film was on a long night. "
    rows = [
        (filler * rng.randint(1, 12) + f"it was {clue}.", [label])
        for clue, label in [("superb", "pos"), ("awful", "neg")] * 16
    ]
    for step in range(24):
        frozen.update(make_examples(frozen, rows[step % 4 * 8 :][:8]), sgd=optimizer)
    good, bad = (explain(frozen, filler * 80 + f"it was {clue}.") for clue in ("superb", "awful"))
    assert (good.label, bad.label) == ("pos", "neg") and len(good.doc) > 600
    assert (good.sentence_scores - explain(frozen, bad.doc, "pos").sentence_scores).argmax() >= 75  # The last window.


def test_saving_batching_and_explaining(frozen, tmp_path):
    frozen.to_disk(tmp_path)
    loaded = spacy.load(tmp_path, config={"components.textcat.model.embed.name": "no longer needed"})
    texts = ["", " ", "\x00", "a superb film. " * 20, "awful"]
    for doc, text in zip(loaded.pipe(texts), texts, strict=True):
        np.testing.assert_allclose(scores(doc), scores(frozen(text)), atol=1e-5)
    found = explain(loaded, texts[3], method="integrated")
    assert found.token_scores.sum() == pytest.approx(found.logit - found.baseline_logit, rel=0.02)


def test_the_encoder_has_its_own_learning_rate(frozen):
    name, start = "embedding.encoder.encoder.layer.0.output.dense.bias", build(0, learn_rate_scale=0.01)
    before = weights_of(start)
    assert torch.equal(weights_of(frozen)[name], before[name])
    start.update(make_examples(start, [("a superb film", ["pos"])]), sgd=Adam(0.01, L2=0))
    moved = {key: (value - before[key]).abs().max() for key, value in module_of(start).state_dict().items()}
    assert (moved[name], moved["network.output.bias"]) == pytest.approx((1e-4, 1e-2), rel=0.01)


def test_the_shipped_config(tmp_path, monkeypatch):
    flags = ["--config", "han-trf", "--components.textcat.model.embed.name", ENCODER, "--training.max_steps", 1]
    han("train", SAMPLES / "tickets.csv", tmp_path, *flags)
    assert "spacy-han[transformers]" in srsly.read_json(tmp_path / "model-best" / "meta.json")["requirements"]
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    assert "'.[transformers]'" in han("train", SAMPLES / "tickets.csv", tmp_path, "--force", *flags, fails=True)


def test_a_listener_works_and_a_disabled_component_is_an_error():
    nlp = spacy.blank("en")
    nlp.add_pipe("transformer", config={"model": {"name": ENCODER}})
    listener = {"@architectures": "spacy-transformers.TransformerListener.v1", "pooling": {"@layers": "reduce_mean.v1"}}
    add_classifier(nlp, HAN | {"embed": listener})
    train(nlp, steps=0)
    examples = make_examples(nlp, [("a superb film", ["pos"]), ("", ["pos"]), ("an awful film", ["neg"])])
    losses = [nlp.update(examples, sgd=Adam(2e-4))["textcat"] for _ in range(5)]
    assert losses[-1] < losses[0] and len(explain(nlp, "a superb film").token_scores) == 3
    with pytest.raises(HanError, match="transformer component"):
        nlp("a film", disable=["transformer"])


def tuned(tiny_encoder, tmp_path, multi=False, **overrides):
    """Return the pipeline that plain `spacy train` starts from."""
    rows = [{"text": text, "label": labels if multi else labels[0]} for text, labels in make_rows("en", 60, multi)]
    srsly.write_jsonl(tmp_path / "a.jsonl", rows)
    han("convert", tmp_path / "a.jsonl", tmp_path, "--test", 0)
    paths = {f"paths.{part}": str(tmp_path / f"{part}.spacy") for part in ("train", "dev")}
    config = tmp_path / "a.cfg"
    config.write_text(han("config", "han-trf", *["--multi-label"] * multi))
    embed = f"components.textcat{'_multilabel' * multi}.model.embed"
    overrides |= {f"{embed}.name": str(tiny_encoder), f"{embed}.window": 16}
    return init_nlp(spacy.util.load_config(config, paths | overrides))


@pytest.mark.parametrize("multi", [False, True])
def test_before_its_first_step_it_scores_the_encoders_mean_vector(tiny_encoder, tmp_path, multi):
    nlp = tuned(tiny_encoder, tmp_path, multi=multi)
    classifier = module_of(nlp)
    branch = classifier.branches[0]
    batch = classifier.read_texts(["a superb film. the night was long with my friend."])
    vectors = branch.embed(batch.features[branch], batch, Mode()).sequences.vectors
    torch.testing.assert_close(branch.encode(batch.features[branch], batch)[0, 0], vectors.mean(0), atol=1e-5, rtol=0)
    logits = classifier.predict(classifier.read_texts(["a superb film", "an awful film"]))[0].logits[:, 0]
    positive = nlp.pipeline[-1][1].labels.index("pos")
    assert logits[0, positive] > logits[1, positive] + 0.5


def test_plain_training_warms_up_and_decays(tiny_encoder, tmp_path):
    nlp = tuned(tiny_encoder, tmp_path, **{"training.max_steps": 19})
    optimizer = nlp.create_optimizer()
    rates = []
    for _ in range(20):
        rates.append(optimizer.learn_rate)
        optimizer.step_schedules()
    assert rates[:3] == pytest.approx([0.0005, 0.001, 0.001]) and rates[-1] == pytest.approx(0.001 / 18)
    spacy_train(nlp, tmp_path)
    assert accuracy(spacy.load(tmp_path / "model-best")) > 0.9


def test_one_encoder_feeds_entities_and_a_classifier_that_starts_fair(tiny_encoder, tmp_path):
    transformer = {"components.transformer.model.name": str(tiny_encoder), "training.max_steps": 20}
    transformer["training.optimizer.learn_rate"] = 0.001
    spans = {f"components.transformer.model.get_spans.{name}": 12 for name in ("window", "stride")}
    blank = spacy.blank("en")
    docs = [example.reference for example in make_examples(blank, make_rows("en", 60))]
    for doc in docs:
        doc.ents = [Span(doc, token.i, token.i + 1, "WHO") for token in doc if token.text == "friend"]
    DocBin(docs=docs).to_disk(tmp_path / "a.spacy")
    paths = dict.fromkeys(["paths.train", "paths.dev"], str(tmp_path / "a.spacy"))
    nlp = init_nlp(spacy.util.load_config(ROOT / "examples" / "shared-encoder.cfg", paths | transformer | spans))
    assert nlp.get_pipe("transformer").listening_components == ["ner", "textcat"] and accuracy(nlp) > 0.7
    spacy_train(nlp, tmp_path)
    loaded = spacy.load(tmp_path / "model-best")
    assert accuracy(loaded) > 0.9 and loaded.get_pipe("ner").labels == ("WHO",)
    why = explain(loaded, "a superb film")
    assert why.baseline_logit + why.token_scores.sum() == pytest.approx(why.logit, abs=1e-3)


def test_the_faster_linear_layer_gives_the_same_values_and_gradient():
    plain = torch.nn.Linear(24, 8).requires_grad_(False)
    packed = with_packed_layers(copy.deepcopy(plain))
    inputs = torch.randn(2, 5, 24, requires_grad=True)
    for _ in range(2):
        outputs = [layer(inputs) for layer in (plain, packed)]
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in outputs))
        for layer in plain, packed:
            layer.weight.mul_(2)
