"""The network that starts from the shipped weights: when it does, how it learns, and that all else works with it."""

import pickle
import random
import runpy
import subprocess
import sys
import warnings

import numpy as np
import pytest
import spacy
import srsly
import torch
from helpers import FILLER, ROOT, SAMPLES, SPACY, han, make_examples, make_rows, module_of, scores
from hypothesis import given
from hypothesis import strategies as st

import spacy_han
from spacy_han import HanError, errors
from spacy_han._util.hashing import Lookup
from spacy_han.exporting.session import open_session, run_session
from spacy_han.model import pretrained_network, starting_point
from spacy_han.model.branches import pretrained_branch
from spacy_han.model.branches.pretrained_branch import PretrainedBranch
from spacy_han.model.branches.ridge_fitting import Limits
from spacy_han.model.pretrained_network import PretrainedNetwork, shipped_network
from spacy_han.nn.mode import Mode
from spacy_han.nn.quantization import PackedTable, quantize
from spacy_han.text.own_tokens import OwnTokens
from spacy_han.text.stems import LONGEST_STEM, stem_rows
from spacy_han.training.recipes import make_recipe

MODEL = "components.textcat.model"
ROWS = {
    "en": [
        *((f"My {word} is asleep in the garden.", "animals") for word in ("dog", "cat", "horse", "rabbit", "goat")),
        *((f"We had {word} for dinner.", "food") for word in ("soup", "pasta", "bread", "rice", "cheese")),
    ],
    "zh": [
        *((f"{word}比赛今晚开始", "体育") for word in ("足球", "篮球", "排球", "网球", "游泳")),
        *((f"{word}价格继续上涨", "财经") for word in ("股票", "基金", "黄金", "债券", "外汇")),
    ],
}
# None of these shares a telling word or character with the rows above.
UNSEEN = {
    "en": {"Wolves and foxes": "animals", "Pizza with tomatoes": "food"},
    "zh": {"奥运冠军": "体育", "银行贷款利率": "财经"},
}
AWKWARD = [
    "",
    " ",
    "unrefundables xqzzy 😀 ½",
    "Ünïcödé. Two\n\nparts",
    "这家酒店的房間 OK。好！",
    "a" * 40 + " b" * 300,
]


def network_of(nlp):
    return module_of(nlp).branches[0]


def top(nlp, text):
    cats = nlp(text).cats
    return max(cats, key=cats.get)


def long_rows(count, seed=0):
    """One made-up word, which no pretraining text has, decides among 70 others."""
    rng = random.Random(seed)
    rows = []
    for i in range(count):
        sentences = [rng.choices(FILLER["en"], k=9) for _ in range(7)]
        rng.choice(sentences)[rng.randrange(9)] = ("zorbix", "zorbux")[i % 2]
        rows.append((" ".join(" ".join(words) + "." for words in sentences), "ab"[i % 2]))
    return rows


@pytest.fixture(scope="module", params=["en", "zh"])
def solved(request):
    return spacy_han.train(ROWS[request.param], lang=request.param)


@pytest.fixture(scope="module")
def tuned():
    return spacy_han.train(long_rows(300))


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_shipped_weights_are_small(lang):
    assert shipped_network(lang).stat().st_size <= 10_000_000


def test_it_knows_words_that_no_training_row_has(solved):
    assert {text: top(solved, text) for text in UNSEEN[solved.lang]} == UNSEEN[solved.lang]
    assert solved.meta["requirements"] == [f"spacy-han>={spacy_han.__version__}"]


def test_a_small_corpus_leaves_the_network_frozen_and_the_file_small(solved):
    shipped = PretrainedNetwork.read(shipped_network(solved.lang)).weights
    learned = module_of(solved).state_dict()
    assert all(torch.equal(learned[name][: len(weights)], weights) for name, weights in shipped.items())
    assert len(solved.get_pipe("textcat").to_bytes(exclude=["vocab"])) < 11_000_000


def test_a_saved_model_holds_its_own_weights(solved, tmp_path, monkeypatch):
    solved.to_disk(tmp_path)
    monkeypatch.setattr(pretrained_network, "_FOLDER", tmp_path / "gone")
    for loaded in spacy.load(tmp_path), pickle.loads(pickle.dumps(solved)):
        assert [loaded(text).cats for text in AWKWARD] == [solved(text).cats for text in AWKWARD]


@pytest.mark.parametrize("kind", ["solved", "tuned"])
def test_arrays_tensors_and_the_graph_agree(kind, solved, tuned, tmp_path, monkeypatch):
    nlp = solved if kind == "solved" else tuned
    texts = [*AWKWARD, *UNSEEN[nlp.lang], long_rows(1)[0][0]]
    together = [scores(doc) for doc in nlp.pipe(texts)]
    np.testing.assert_allclose([scores(nlp(text)) for text in texts], together, atol=1e-5)
    spacy_han.export(nlp, tmp_path / "model.onnx")
    session = open_session(tmp_path / "model.onnx")
    np.testing.assert_allclose(run_session(session, texts)["scores"], together, atol=1e-4)
    np.testing.assert_allclose([run_session(session, [text])["scores"][0] for text in texts], together, atol=1e-4)
    assert (tmp_path / "model.onnx").stat().st_size < 12_000_000
    monkeypatch.setenv("SPACY_HAN_KERNELS", "torch")
    np.testing.assert_allclose([scores(doc) for doc in nlp.pipe(texts)], together, atol=1e-4)


def test_explanations_find_the_telling_word_and_attention_has_both_levels():
    nlp = spacy_han.train(ROWS["en"])
    text = "It is on the left. There is a pizza there."
    for method in "gradient", "integrated":
        found = spacy_han.explain(nlp, text, "food", method=method)
        assert found.doc[int(found.token_scores.argmax())].text == "pizza"
    doc = nlp(text)
    assert len(list(doc._.attention_sents)) == 2 and doc._.attention.sum() == pytest.approx(1)
    assert doc[int(doc._.attention.argmax())].text == "pizza"


def test_the_labels_names_count():
    named = spacy_han.train(ROWS["en"])
    coded = spacy_han.train([(text, {"animals": "label_0", "food": "label_1"}[label]) for text, label in ROWS["en"]])
    for text, name, code in ("zoo", "animals", "label_0"), ("groceries", "food", "label_1"):
        assert named(text).cats[name] > coded(text).cats[code] + 0.03


@pytest.mark.parametrize("is_long", [False, True])
def test_labels_that_are_noise_are_reported_as_chance(is_long):
    """With many labels, a head that had started from a held-out row's own vector would recognise that row."""
    rng = random.Random(0)
    words = [word for word in (SAMPLES / "tickets.csv").read_text().lower().split() if word.isalpha()]
    rows = [(" ".join(rng.choices(words, k=70 if is_long else 8)), str(i % 20)) for i in range(200)]
    nlp = spacy_han.train(rows)
    assert bool(len(network_of(nlp).head.centres)) != is_long
    assert nlp.meta["performance"]["accuracy"] < 0.12


def test_long_texts_teach_attention_and_their_own_words(tuned):
    module_of(tuned).calibration.mix[:], mix = [1, 0], module_of(tuned).calibration.mix.copy()
    try:
        rows = long_rows(40, seed=1)
        assert np.mean([top(tuned, text) == label for text, label in rows]) >= 0.95
    finally:
        module_of(tuned).calibration.mix[:] = mix
    docs = list(tuned.pipe(text for text, _ in rows))
    assert np.mean([doc[int(doc._.attention.argmax())].text.startswith("zorb") for doc in docs]) >= 0.9


def test_continuing_adds_a_label_and_keeps_the_centres_bounded(monkeypatch):
    monkeypatch.setattr(pretrained_branch, "_LIMITS", Limits(centres=24, documents=1000))
    first = spacy_han.train(ROWS["en"])
    more = [(f"Take the {word} to the station.", "transport") for word in ("bus", "train", "tram", "taxi", "bike")]
    second = spacy_han.train([*ROWS["en"], *more] * 2, from_=first)
    assert len(network_of(second).head.centres) == 24
    assert [top(second, text) for text in ("Trucks and ferries", *UNSEEN["en"])] == ["transport", "animals", "food"]


@pytest.mark.parametrize("lang, architecture", [("en", "HAN"), ("zh", "BiLSTMAttention")])
def test_a_bare_architecture_is_pretrained_and_learns_by_updates(lang, architecture):
    nlp = spacy.blank(lang)
    nlp.add_pipe("textcat", config={"model": {"@architectures": f"spacy-han.{architecture}.v1"}})
    first = ROWS[lang][0][1]
    examples = make_examples(nlp, [(text, ["pos" if label == first else "neg"]) for text, label in ROWS[lang]])
    nlp.initialize(lambda: examples)
    for _ in range(20):
        nlp.update(examples)
    assert isinstance(network_of(nlp), PretrainedBranch)
    assert [top(nlp, text) for text in UNSEEN[lang]] == ["pos", "neg"]


@pytest.mark.slow
def test_plain_spacy_train_is_pretrained_and_needs_no_vectors_or_transformers(tmp_path):
    han("convert", SAMPLES / "tickets.csv", tmp_path)
    assert "none are trained" in han("vectors", tmp_path / "train.spacy", tmp_path / "vectors", "--if-needed")
    paths = ["--paths.train", tmp_path / "train.spacy", "--paths.dev", tmp_path / "dev.spacy"]
    subprocess.run([*SPACY, "train", ROOT / "configs" / "han.cfg", "-o", tmp_path, *paths], check=True)
    nlp = spacy.load(tmp_path / "model-best")
    assert nlp.pipe_names == ["han_sentencizer", "textcat"] and len(network_of(nlp).head.centres)
    assert top(nlp, "You overcharged my credit card") == "billing"


GERMAN = ["Die Lieferung kommt schon wieder nicht pünktlich.", "Meine Rechnung enthält falsche Beträge."]


@pytest.mark.parametrize(
    "lang, overrides, texts, documents, has_vectors, reason",
    [
        ("en", {}, ["The parcel is late."], 10**6, False, None),
        ("en", {}, ["A long story. " * 50], 1000, False, None),
        ("en", {}, ["12 345", "!"], 10, False, None),
        ("zh", {}, ["房间很干净"], 10, False, None),
        ("de", {}, GERMAN, 10, False, "no pretrained one for the language 'de'"),
        ("en", {}, GERMAN, 10, False, "knows only"),
        ("en", {}, ["房间很干净，隔音太差了"], 10, False, "knows only"),
        ("en", {}, ["The parcel is late."], 10, True, "word vectors"),
        ("en", {f"{MODEL}.word_hidden": 32}, ["Late."], 10, False, "its own word_hidden"),
        ("en", {f"{MODEL}.embed.width": 32}, ["Late."], 10, False, "its own width"),
        ("zh", {f"{MODEL}.embed.pinyin": False}, ["好"], 10, False, "its own pinyin"),
        ("en", {f"{MODEL}.own_tokens": False}, ["Late."], 10, False, "own_tokens"),
        ("en", {}, ["A long story. " * 50], 10**6, False, "this many long texts"),
        ("en", {f"{MODEL}.pretrained": True}, ["A long story. " * 50], 10**6, False, None),
    ],
)
def test_when_it_starts_from_scratch(lang, overrides, texts, documents, has_vectors, reason):
    start = make_recipe(None, lang, overrides=overrides).choose_start(texts, documents, has_vectors)
    assert (start.network is None) == bool(reason) and (reason or "pretrained weights") in start.message


def test_a_start_from_scratch_is_announced_and_gets_its_word_vectors(tmp_path, monkeypatch):
    monkeypatch.setattr(starting_point, "_MOST_LONG_TEXTS", 10)
    srsly.write_jsonl(tmp_path / "rows.jsonl", [{"text": text, "label": label} for text, label in long_rows(20)])
    output = han("train", tmp_path / "rows.jsonl", tmp_path / "out", "--training.max_steps", 2)
    assert output.count("starts from scratch, because on this many long texts") == 1
    assert (tmp_path / "out" / "vectors").exists()
    assert not isinstance(network_of(spacy.load(tmp_path / "out" / "model-best")), PretrainedBranch)


@pytest.mark.parametrize(
    "overrides, problem",
    [
        ({f"{MODEL}.pretrained": True, f"{MODEL}.cell": "lstm"}, "cannot start from pretrained weights.*its own cell"),
        ({f"{MODEL}.pretrained": "missing.safetensors"}, "Cannot read a pretrained network from missing"),
        ({f"{MODEL}.pretrained": str(SAMPLES / "tickets.csv")}, "Cannot read a pretrained network"),
    ],
)
def test_a_pretrained_start_that_cannot_be_had_is_an_error(overrides, problem):
    with pytest.raises(HanError, match=problem):
        spacy_han.train(ROWS["en"], overrides=overrides)


def test_unlabelled_texts_do_not_cost_the_pretrained_start():
    with pytest.warns(errors.HanWarning, match="`unlabelled=` is not used"):
        nlp = spacy_han.train(ROWS["en"], unlabelled=["some more text"] * 5)
    assert isinstance(network_of(nlp), PretrainedBranch)


@given(st.lists(st.text("abcÉ", min_size=1, max_size=20), min_size=1), st.sets(st.text("abc", min_size=1, max_size=18)))
def test_a_word_is_read_as_its_longest_listed_beginning(words, listed):
    listed = sorted(listed)
    lookup = Lookup(np.array(OwnTokens.keys_of(listed) if listed else [], np.uint64), spare=1)

    def row(word):
        word = word.replace("É", "e\u0301")
        stems = [stem for stem in listed if stem == word or word.startswith(stem) and len(stem) <= LONGEST_STEM]
        return listed.index(max(stems, key=len)) + 1 if stems else 0

    assert stem_rows(OwnTokens.of_texts([" ".join(words)]), lookup).tolist() == list(map(row, words))


@given(st.integers(0, 1000), st.sampled_from([1e-9, 1e-3, 1, 1e9]))
def test_packing_a_table_changes_no_number(seed, scale):
    table = torch.randn(6, 16, generator=torch.Generator().manual_seed(seed))
    levels, steps = quantize(table[:3])
    table = torch.cat([levels * steps.float(), table[3:] * scale, torch.zeros(1, 16)])
    packed = PackedTable.of(table)
    assert packed.changed.tolist() == [3, 4, 5] and torch.equal(packed.unpacked(), table)


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_scripts_pretrain_a_network_from_any_sentences(lang, tiny_encoder, tmp_path, monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(ROOT / "scripts" / script), run_name="__main__")

    (tmp_path / "lines.txt").write_text("\n".join(text for text, _ in make_rows(lang, 200)), "utf-8")
    encode = "encode_sentences.py", tmp_path / "lines.txt", tmp_path, "--lang", lang, "--encoder", tiny_encoder
    run(*encode)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.npy")}
    run(*encode)
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.npy")}
    run("pretrain.py", tmp_path, tmp_path / "own.safetensors", "--epochs", 40)
    assert float(capsys.readouterr().out.splitlines()[-2].split()[-1]) > 0.7
    with warnings.catch_warnings(action="error", category=errors.HanWarning):
        overrides = {f"{MODEL}.pretrained": str(tmp_path / "own.safetensors")}
        nlp = spacy_han.train(make_rows(lang, 60), lang=lang, overrides=overrides)
    assert len(network_of(nlp).embedding.tables()[0]) < 600 and nlp.meta["performance"]["accuracy"] > 0.9
    assert str(tmp_path) not in nlp.config.to_str()


def test_a_text_that_is_all_for_a_label_has_evidence_that_adds_up_to_its_logit():
    nlp = spacy_han.train(SAMPLES / "tickets.csv")
    found = spacy_han.explain(nlp, "The courier left my parcel in the rain.")
    assert found.label == "delivery"
    assert found.token_scores.sum() == pytest.approx(found.logit, rel=0.4)


def test_a_long_text_that_is_read_in_parts_has_the_same_gradients(solved, monkeypatch):
    text = " ".join(text for text, _ in ROWS[solved.lang])
    network = network_of(solved).network

    def gradients():
        classifier = module_of(solved)
        batch = classifier.read_texts([text])
        branch = network_of(solved)
        inputs = branch.embed(branch.read(classifier.tokens_of(batch)), batch, Mode(learn=True))
        logits = branch.forward(inputs, Mode(learn=True)).logits
        return torch.autograd.grad(logits[0, 0], list(network.parameters()))

    whole = spacy_han.explain(solved, text).token_scores, gradients()
    monkeypatch.setattr("spacy_han.nn.han.POSITIONS_AT_ONCE", 16)
    np.testing.assert_allclose(spacy_han.explain(solved, text).token_scores, whole[0], atol=1e-4)
    torch.testing.assert_close(gradients(), whole[1], atol=1e-4, rtol=1e-3)
