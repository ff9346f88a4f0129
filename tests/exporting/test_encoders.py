"""Encoders in the graph: each tokenizer against its library, and each kind of model against PyTorch."""

import unicodedata

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import FAST, make_rows, texts_for
from hypothesis import given, settings
from hypothesis import strategies as st

import spacy_han
from spacy_han.errors import HanError
from spacy_han.exporting.checking import largest_difference
from spacy_han.exporting.graph import Graph, Value
from spacy_han.exporting.runs import Runs
from spacy_han.exporting.session import open_session, run_session
from spacy_han.exporting.text import TextGraph, any_characters
from spacy_han.exporting.transformers import TransformerGraph
from spacy_han.exporting.wordpieces import why_not, windows_of, word_pieces
from spacy_han.pipeline.components import find_classifier
from spacy_han.text.own_tokens import OwnTokens
from spacy_han.text.script import INSTALLED
from spacy_han.text.sentences import sentence_lengths
from spacy_han.text.wordpieces import WordPieces

transformers = pytest.importorskip("transformers")

PARTS = [
    *".!。\"'好差這😀\u0301\u0323\u0651\u064e\0\x01\xadİßΣﬁ½Ａ\U00010000\U000f0000 \n",
    *["  ", "<br />", "[SEP]", "unaffable", "Straße", "don't", "Việt", "한국어", "がぎ", "สวัสดี", "हिन्दी", "عَرَبِيّ"],
    *["▁a", "x" * 101, "6.5", "ΟΔΟΣ", unicodedata.normalize("NFD", "Ἅιδης"), "👩‍👩‍👧"],
]
texts = st.lists(st.lists(st.sampled_from(PARTS), min_size=1, max_size=30).map("".join), min_size=1, max_size=4)
TOKENIZERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]


def session_of(graph, inputs, outputs):
    model = graph.finish(inputs, {f"out{i}": (graph.Identity(one), None) for i, one in enumerate(outputs)})
    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.fixture(scope="module", params=TOKENIZERS, ids=["uncased", "cased", "unigram"])
def tokenizer(request):
    definition = transformers.AutoTokenizer.from_pretrained(request.param).backend_tokenizer.to_str()
    assert why_not(definition) is None
    pieces = WordPieces(definition, window=14)
    graph = Graph()
    utf8 = Value(graph, "utf8", np.uint8)
    lengths = Value(graph, "lengths", np.int64)
    text = TextGraph(any_characters(utf8, Runs.of_lengths(lengths), folds=True), INSTALLED, OwnTokens.text_rules)
    found = word_pieces(pieces, text, lower_case=False, composes=True)
    outputs = found.values, windows_of(pieces, found, text)[0].lengths
    return pieces, session_of(graph, {utf8: ["bytes"], lengths: ["texts"]}, outputs)


@pytest.mark.slow
@given(texts | st.lists(st.text(min_size=1, max_size=30), min_size=1, max_size=3))
@settings(max_examples=300)
def test_the_pieces_and_windows_are_the_librarys(tokenizer, texts):
    pieces, session = tokenizer
    tokens = OwnTokens.of_texts(texts)
    expected = pieces(tokens, tokens.texts(), sentence_lengths(tokens, "auto"))
    encoded = [text.encode() for text in texts]
    inputs = {"utf8": np.frombuffer(b"".join(encoded), np.uint8), "lengths": np.array(list(map(len, encoded)))}
    ids, windows = session.run(None, inputs)
    assert ids[:-1].tolist() == expected["ids"].values[expected["owners"].values >= 0].tolist()
    assert (windows[:-1] + 2).tolist() == expected["windows"].values.tolist()


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta", "distilbert", "mpnet", "electra"])
@pytest.mark.parametrize("small", [False, True])
def test_each_kind_of_encoder(kind, small):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=50, initializer_range=0.2, **shape)
    model = transformers.AutoModel.from_config(config).half().float().eval()
    ids = torch.randint(1, 50, (3, 20))
    real = torch.arange(20) < torch.tensor([[20], [7], [1]])
    graph = Graph()
    inputs = {Value(graph, "ids", np.int64): [None, None], Value(graph, "real", np.bool_): [None, None]}
    *_, last = TransformerGraph(model, small).layers(*inputs)
    (found,) = session_of(graph, inputs, [last]).run(None, {"ids": ids.numpy(), "real": real.numpy()})
    expected = model(input_ids=ids, attention_mask=real).last_hidden_state.detach().numpy()
    errors = np.abs(found[real] - expected[real])
    assert errors.mean() < (0.08 if small else 1e-5)
    assert errors.max() < (0.5 if small else 1e-4)  # The states have a spread of 1.


@pytest.fixture(scope="module")
def few(tiny_encoder):
    rows = make_rows("en", 80)
    pile = [text for text, _ in make_rows("en", 60, seed=3)]
    descriptions = {"pos": "superb", "neg": "awful"}
    keywords = {"encoder": tiny_encoder, "unlabelled": pile, "label_descriptions": descriptions}
    return spacy_han.train(
        [(text, label) for text, (label,) in rows], overrides=FAST | {"initialize.before_init.folds": 2}, **keywords
    )


@pytest.mark.parametrize("small", [False, True])
def test_a_few_model_agrees_and_no_score_depends_on_its_batch(few, small, tmp_path):
    spacy_han.export(few, tmp_path / "a.onnx", small=small)
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)
    session = open_session(tmp_path / "a.onnx")
    texts = [*texts_for(few), "", "\x01", " ".join(texts_for(few, 40)), "superb " * 100]
    assert largest_difference(find_classifier(few), session, texts) < (0.1 if small else 1e-3)
    alone = np.concatenate([run_session(session, [text])["scores"] for text in texts])
    np.testing.assert_allclose(alone, run_session(session, texts)["scores"], atol=1e-4)


def test_another_encoder_is_refused_with_the_way_out(few, tmp_path, monkeypatch):
    reader = find_classifier(few).classifier.branches[-1].readers[0]
    monkeypatch.setattr(reader.encoder.transformer.config, "model_type", "modernbert")
    with pytest.raises(HanError, match="modernbert.*Distil"):
        spacy_han.export(few, tmp_path / "a.onnx")
    assert why_not('{"model": {"type": "BPE"}}') == "its BPE tokenizer"


def test_encoders_read_the_start_and_the_end_of_a_long_text(tiny_encoder, tmp_path):
    rows = [(text, label) for text, (label,) in make_rows("en", 40)]
    nlp = spacy_han.train(rows, encoder=tiny_encoder, overrides={"components.textcat.model.encoder.max_pieces": 9})
    classifier = find_classifier(nlp).classifier
    texts = [f"a superb film. the night was {middle} my friend. a long night on film" for middle in ("awful", "with")]
    network, ngrams, encoder = np.abs(np.subtract(*classifier.predict(classifier.read_texts(texts))[0].logits)).max(1)
    assert encoder < 1e-5 and min(network, ngrams) > 0.01
    spacy_han.export(nlp, tmp_path / "a.onnx")
    assert largest_difference(find_classifier(nlp), open_session(tmp_path / "a.onnx"), [*texts, "a film"]) < 1e-3
