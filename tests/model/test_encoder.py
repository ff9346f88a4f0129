"""The encoder branch. A tiny random encoder serves wherever meaning does not matter."""

import json
import pickle
import shutil

import numpy as np
import pytest
import spacy
import srsly
import torch
from helpers import FAST, HAN, QUICK, SAMPLES, accuracy, add_classifier, han, make_rows, module_of, scores, texts_for
from helpers import train as update

import spacy_han
from spacy_han import HanError, errors, evaluate, explain, train
from spacy_han.io.label_files import describe_labels
from spacy_han.model.pretrained import download
from spacy_han.pipeline.thinc_model import predict_docs
from spacy_han.text.tokens import Tokens

pytest.importorskip("transformers")

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER = "components.textcat.model.encoder"


def alone(nlp):
    """With the other branches switched off."""
    module_of(nlp).calibration.mix[:] = [0, 0, 1]
    return nlp


def reader_of(nlp):
    return module_of(nlp).branches[2].readers[0]


@pytest.fixture(scope="module")
def few(tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    rows = [*make_rows("en", 120), ("superb says zebulon@example.com", ["pos"])]
    train(rows, encoder=[shutil.copytree(tiny_encoder, folder / "gone"), tiny_encoder], out=folder, overrides=FAST)
    shutil.rmtree(folder / "gone")
    return folder


def test_it_loads_without_its_encoders_folder_and_holds_no_text(few):
    nlp = spacy.load(few / "model-best")
    assert accuracy(nlp) > 0.95 and "spacy-han[transformers]" in nlp.meta["requirements"]
    assert pickle.loads(pickle.dumps(nlp))("a superb film").cats == nlp("a superb film").cats
    assert not any(b"zebulon" in file.read_bytes() for file in (few / "model-best").rglob("*") if file.is_file())
    assert accuracy(alone(nlp)) > 0.9


def test_scores_do_not_depend_on_the_batch(few):
    nlp, texts = spacy.load(few / "model-best"), ["", " ", "\x00", "😋", "a superb film. " * 40, "awful", "the film"]
    np.testing.assert_allclose([scores(doc) for doc in nlp.pipe(texts)], [scores(nlp(t)) for t in texts], atol=1e-5)
    assert all(np.isfinite(explain(nlp, text).token_scores).all() for text in texts)


def test_the_end_of_a_long_text_counts_and_is_explained(few):
    nlp, filler = alone(spacy.load(few / "model-best")), "the film was on a long night. " * 30
    good, bad = (explain(nlp, filler + clue, "pos") for clue in ("superb", "awful"))
    assert good.cats["pos"] > bad.cats["pos"] and (good.token_scores - bad.token_scores).argmax() == len(good.doc) - 1


def test_integrated_gradients_count_every_branch(few):
    nlp = spacy.load(few / "model-best")
    found = explain(nlp, "the film was superb", method="integrated")
    assert found.token_scores.sum() == pytest.approx(found.logit - found.baseline_logit, rel=0.02)
    assert found.cats == pytest.approx(nlp(found.doc.text).cats, abs=1e-5) and found.token_scores.argmax() == 3


def test_sampling_closer_to_the_baseline_gives_the_same_integral(few, monkeypatch):
    nlp, text = spacy.load(few / "model-best"), "the film was superb"
    found = explain(nlp, text, method="integrated").token_scores
    monkeypatch.setattr(module_of(nlp).branches[2], "path_power", 1)
    np.testing.assert_allclose(explain(nlp, text, method="integrated").token_scores, found, atol=0.03 * found.max())


def test_plain_spacy_train_reruns_the_folder(few, tiny_encoder, tmp_path):
    from spacy.cli.train import train as spacy_train

    spacy_train(few / "config.cfg", tmp_path, overrides={f"{ENCODER}.name": str(tiny_encoder)})
    assert accuracy(spacy.load(tmp_path / "model-best")) > 0.95


def test_multi_label_with_unknown_labels(tiny_encoder):
    rows = [(text, {n: n in own for n in ("pos", "neg")}) for text, own in make_rows("en", 200, multi=True)]
    for _, cats in rows[::2]:
        if cats["pos"]:  # Read as false, these would halve the label's probability.
            cats["pos"] = None
    rows = [(text, {name: value for name, value in cats.items() if value is not None}) for text, cats in rows]
    nlp = train(rows, encoder=tiny_encoder, overrides=FAST)
    assert evaluate(alone(nlp), make_rows("en", 60, multi=True, seed=1)).micro_f1 > 0.85


def test_class_weights_lift_a_rare_label_and_one_example_is_enough(tiny_encoder):
    rows = [(text, "one") for text in ["my friend my friend"]]
    rows += [row for i, row in enumerate(make_rows("en", 160)) if i % 2 or i < 16]
    plain, weighted = (
        alone(train(rows, encoder=tiny_encoder, class_weights=on, overrides=FAST)) for on in (False, True)
    )
    assert weighted("the film").cats["pos"] > plain("the film").cats["pos"] and len(plain("a").cats) == 3


def test_a_large_corpus_keeps_a_bounded_number_of_centres(tiny_encoder):
    overrides = FAST | {f"{ENCODER}.max_centres": 40, "initialize.before_init.folds": 0}
    nlp = train(make_rows("en", 300), config="few", encoder=tiny_encoder, overrides=overrides)
    assert len(reader_of(nlp).head.centres) == 40 and accuracy(alone(nlp)) > 0.9


def test_it_learns_by_gradient_steps_in_a_plain_pipe(tiny_encoder):
    nlp = spacy.blank("en")
    add_classifier(
        nlp, HAN | {"encoder": {"@architectures": "spacy-han.SentenceEncoder.v1", "name": str(tiny_encoder)}}
    )
    module_of(update(nlp)).calibration.mix[:] = [0, 1]
    assert accuracy(nlp) > 0.8


@pytest.mark.parametrize("mode", ["cls_token", "mean_tokens", "max_tokens", "lasttoken"])
def test_an_encoders_own_pooling_prompt_and_limit_are_followed(mode, tiny_encoder, tmp_path):
    folder = shutil.copytree(tiny_encoder, tmp_path / "own")
    (folder / "pool").mkdir()
    files = {
        "modules.json": [{"path": "pool", "type": "sentence_transformers.models.Pooling"}],
        "pool/config.json": {f"pooling_mode_{mode}": True},
        "sentence_bert_config.json": {"max_seq_length": 12},
        "config_sentence_transformers.json": {"prompts": {"q": "my friend "}, "default_prompt_name": "q"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    nlp = train(make_rows("en", 8), encoder=folder, dev=0, overrides=FAST)
    reader, docs = reader_of(nlp), [nlp.make_doc(text) for text in ("a superb film", "the long film " * 5)]
    pieces = reader.split(Tokens.of(docs))
    ids = reader.pieces.tokenizer.encode("my friend a superb film").ids
    states = reader.encoder.transformer(torch.tensor([ids])).last_hidden_state[0]
    expected = {"cls_token": states[0], "mean_tokens": states.mean(0), "max_tokens": states.amax(0)}.get(
        mode, states[-1]
    )
    torch.testing.assert_close(reader.encode(pieces)[0, -1], expected, atol=1e-5, rtol=0)
    assert pieces["windows"].values.tolist() == [7, 12, 11]


def test_e5_gets_its_prompt_and_a_saved_transformer_embedding_keeps_its_own(tiny_encoder, tmp_path):
    pytest.importorskip("spacy_transformers")
    folder = str(shutil.copytree(tiny_encoder, tmp_path / "e5-tiny"))
    assert (download(folder).usage.prompt, download(str(tiny_encoder)).usage.prompt) == ("query: ", "")
    lengths = []
    for setting in {"prompt": ""}, {}:
        nlp = spacy.blank("en")
        add_classifier(
            nlp,
            HAN
            | {"embed": {"@architectures": "spacy-han.TransformerEmbed.v1", "name": folder, "window": 16} | setting},
        )
        update(nlp, steps=0).to_disk(tmp_path / "model")
        loaded = spacy.load(tmp_path / "model", config={"components.textcat.model.embed.prompt": "a a a a"})
        lengths.append(len(module_of(loaded).branches[0].embedding.pieces.before))
    assert lengths == [1, 3]


@pytest.mark.parametrize(
    "label, words",
    [
        ("card_arrival", "card arrival"),
        ("lostCard", "lost Card"),
        ("体育", "体育"),
        ("好", "好"),
        ("5 stars", "5 stars"),
        ("w2", "w2"),
    ]
    + [(code, "") for code in ("0", "-1", "2.5", "B", "LABEL_1")],
)
def test_a_name_is_read_as_words_and_a_code_as_nothing(label, words):
    assert describe_labels([label], {}) == [words]


def test_a_missing_encoder_or_extra_is_named_before_any_work(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    flags = ["train", SAMPLES / "tickets.csv", tmp_path / "out"]
    assert "give its folder" in han(*flags, "--encoder", tmp_path / "empty", fails=True)
    assert "--config few" in han(*flags, "--label-descriptions", SAMPLES / "tickets.csv", fails=True)
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    assert "'.[transformers]'" in han(*flags, "--config", "few", fails=True)
    assert not (tmp_path / "out").exists()


def test_chinese_takes_its_own_config(tiny_encoder):
    nlp = train(make_rows("zh", 80), lang="zh", encoder=tiny_encoder, overrides=FAST)
    assert "CharPinyinEmbed" in str(nlp.config) and accuracy(alone(nlp)) > 0.9


def test_going_on_adds_a_label_and_keeps_the_old_ones(few):
    nlp = train(
        [(f"my friend {word}", "new") for word in ["the", "a", "on", "was", "long"]],
        from_=few / "model-best",
        overrides={"training.max_steps": 10},
    )
    logits = predict_docs(nlp.get_pipe("textcat").model, [nlp.make_doc("my friend with")]).logits
    assert nlp.get_pipe("textcat").labels[logits[0, 2].argmax()] == "new" and accuracy(alone(nlp)) > 0.85


@pytest.mark.slow
def test_descriptions_teach_what_two_rows_a_label_cannot(tmp_path):
    rows = list(srsly.read_jsonl(SAMPLES / "tickets-multi.jsonl"))
    codes = {"billing": "0", "delivery": "1", "technical": "2"}
    test = [(row["text"], codes[row["labels"][0]]) for row in rows if len(row["labels"]) == 1]
    (tmp_path / "a.csv").write_text("text,label\n" + "".join(f"Hello {i},{i % 3}\n" for i in range(6)))
    meanings = "0,invoices and refunds\n1,parcels and couriers\n2,the app or login is broken\n9,nothing\n"
    (tmp_path / "d.csv").write_text("label,description\n" + meanings)
    flags = ["--encoder", MINILM, "--label-descriptions", tmp_path / "d.csv", *QUICK]
    assert "no row has them: 9" in han("train", tmp_path / "a.csv", tmp_path / "out", *flags)
    assert evaluate(tmp_path / "out" / "model-best", test).accuracy > 0.7
    with pytest.raises(HanError, match="'label' and 'description'"):
        train(test, encoder=MINILM, label_descriptions=[{"a": "b"}])


def test_an_encoder_scores_the_same_with_and_without_docs(tiny_encoder):
    nlp = spacy_han.train(make_rows("en", 40), encoder=tiny_encoder, overrides=FAST)
    texts = [*texts_for(nlp), "A night.<br />Superb,  it's\n\nlong!"]
    for row, doc in zip(spacy_han.predict(nlp, texts), nlp.pipe(texts)):
        assert row["cats"] == pytest.approx(doc.cats, abs=1e-5)
