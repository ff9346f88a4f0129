"""The exported graph against the pipeline."""

import gzip
import json
import textwrap

import numpy as np
import onnx
import pytest
import spacy
from helpers import FAST, ROOT, han, make_rows, scores, texts_for
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import spacy_han
from spacy_han.errors import HanError
from spacy_han.exporting.checking import largest_difference
from spacy_han.exporting.session import open_session, run_session
from spacy_han.pipeline.components import find_classifier

FIXTURES = ROOT / "tests" / "fixtures"
MODEL = "components.textcat.model."
RECIPES = {
    "han": ("en", False, {"precision": 0.7, "dev": 0.3}, {}),
    "bilstm": ("zh", False, {}, {MODEL + "hidden": 8, MODEL + "layers": 2}),
    "multi": (
        "en",
        True,
        {},
        {MODEL + "cell": "lstm", MODEL + "key_projection": False, MODEL + "max_sentence_length": 4},
    ),
    "han-zh": ("zh", False, {"config": "han-zh"}, {MODEL + "embed.tones": True, MODEL + "pooling": "max"}),
    "sequence": ("zh", False, {"config": "han-zh"}, {MODEL + "embed.combine": "sequence", MODEL + "pooling": "mean"}),
}
PARTS = [
    *"..!。\"')<好差這酒店😀ี\u0301\ufe0f\0",
    "superb",
    "Awful",
    "film",
    " ",
    " ",
    "\n",
    "<BR />",
    "<br>",
    "<br",
    "6",
    "é" * 40,
]
PARTS += ["Lt", "etc", "e", "<", "!", "=", "[", ",", "İ", "ı", "ά", "\u0301", "\u0307"]
texts = st.lists(st.text(max_size=30) | st.lists(st.sampled_from(PARTS), max_size=40).map("".join), max_size=6)


@pytest.fixture(scope="module", params=list(RECIPES))
def exported(request, tmp_path_factory):
    (lang, multi, keywords, overrides), path = RECIPES[request.param], tmp_path_factory.mktemp("graph") / "a.onnx"
    nlp = spacy_han.train(make_rows(lang, 120, multi), lang=lang, overrides=FAST | overrides, **keywords)
    spacy_han.export(nlp, path)
    return nlp, open_session(path), path


@given(texts)
@settings(max_examples=150)
def test_the_graph_gives_what_the_docs_get(exported, texts):
    nlp, session, _ = exported
    assert largest_difference(find_classifier(nlp), session, texts) < 1e-4
    found, data, start = run_session(session, texts), "".join(texts).encode(), 0
    for i, doc in enumerate(nlp.pipe(texts)):
        np.testing.assert_allclose(
            [*found["scores"][i], found["confidence"][i]], [*scores(doc), doc._.confidence], atol=1e-4
        )
        chosen, decision = found["labels"][found["chosen"][i]].tolist(), doc._.decision
        assert found["decided"][i] == (decision is not None)
        assert chosen == ([decision] if isinstance(decision, str) else decision or [])
        by_character, end = np.zeros(len(doc.text)), start + len(doc.text.encode())
        for (first, last), weight in zip(found["spans"].tolist(), found["attention"]):
            if start <= first < end:
                a, b = (len(data[start:place].decode()) for place in (first, last))
                by_character[a:b] += weight / (b - a)
        attention = np.add.reduceat(by_character, [t.idx for t in doc]) if len(doc) else []
        has_ties = nlp.config["components"][nlp.pipe_names[-1]]["model"].get("pooling") == "max"
        np.testing.assert_allclose(attention, doc._.attention, atol=0.05 if has_ties else 1e-4)
        start = end


@given(st.text(max_size=30) | st.lists(st.sampled_from(PARTS), max_size=40).map("".join))
@settings(max_examples=100)
def test_one_text_alone(exported, text):
    nlp, session, _ = exported
    for own in text, text.encode("ascii", "ignore").decode().replace("<", ""):
        assert largest_difference(find_classifier(nlp), session, [own]) < 1e-4
        np.testing.assert_equal(*(run_session(session, texts)["spans"] for texts in ([own], [own, ""])))


def test_the_file_explains_itself_and_serves_hosts_without_bools(exported):
    nlp, session, _ = exported
    facts = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    assert facts["labels"] == list(nlp("a").cats) and facts["trained"] == nlp.meta["trained"]
    assert (facts["text_columns"], facts["text_separator"]) == (["text"], "\n\n")
    assert facts["precision"] == find_classifier(nlp).classifier.calibration.precision
    inputs = {"utf8": np.frombuffer(b"superb", np.uint8), "lengths": np.array([6, 0])}
    for name in "chosen", "decided":
        flags, numbers = session.run([name, f"{name}_uint8"], inputs)
        assert numbers.dtype == np.uint8 and (flags == numbers).all()


def test_evaluate_and_predict_take_the_file(exported):
    nlp, _, path = exported
    rows = make_rows(nlp.lang, 120, not find_classifier(nlp).exclusive)
    own, usual = (spacy_han.evaluate(model, rows, against=path) for model in (path, nlp))
    for name in "accuracy", "coverage", "precision", "overlap":
        assert own.to_dict()[name] == pytest.approx(usual.to_dict()[name])
    assert usual.to_dict()["against"]["difference"] == 0 and str(path) in own.to_html()
    for found, expected in zip(*(spacy_han.predict(model, [text for text, _ in rows]) for model in (path, nlp))):
        assert found.keys() == expected.keys() and found["predicted"] == expected["predicted"]


def test_a_file_of_the_first_format_is_a_model_too(tmp_path):
    path = tmp_path / "tree.onnx"
    path.write_bytes(gzip.decompress((FIXTURES / "v3" / "tree.onnx.gz").read_bytes()))
    (row,) = spacy_han.predict(path, ["A superb film."])
    assert list(row["cats"].values()) == pytest.approx(
        run_session(open_session(path), ["A superb film."])["scores"][0], abs=1e-6
    )


def test_a_file_that_is_no_model_is_named(tmp_path):
    (tmp_path / "a.onnx").write_bytes(b"no model")
    with pytest.raises(HanError, match="a.onnx is cut short"):
        spacy_han.predict(tmp_path / "a.onnx", ["a"])


@pytest.mark.slow
@pytest.mark.parametrize("exported", ["han", "bilstm"], indirect=True)
def test_a_million_characters_beside_short_texts(exported):
    nlp, session, _ = exported
    long = " ".join(texts_for(nlp, 50)) * 5000
    assert (
        largest_difference(find_classifier(nlp), session, ["a", long[:900_000] + "x" * 100_000, "", "film " * 999])
        < 1e-4
    )


@given(st.lists(st.binary(max_size=20), max_size=4))
def test_any_bytes_get_scores_and_leave_their_neighbours_alone(exported, parts):
    _, session, _ = exported
    parts, expected = [*parts, "superb 好".encode()], run_session(session, ["superb 好"])["scores"]
    inputs = {"utf8": np.frombuffer(b"".join(parts), np.uint8), "lengths": np.array(list(map(len, parts)))}
    (found,) = session.run(["scores"], inputs)
    assert np.isfinite(found).all() and found[-1] == pytest.approx(expected[0], abs=1e-5)


@pytest.mark.parametrize("lengths", [[], [2], [4], [5, -2], [2**62] * 4 + [3]])
def test_lengths_that_do_not_add_up_are_an_error(exported, lengths):
    with pytest.raises((runtime.Fail, runtime.RuntimeException, runtime.InvalidArgument), match="[Rr]eshape"):
        exported[1].run(None, {"utf8": np.frombuffer(b"abc", np.uint8), "lengths": np.array(lengths, np.int64)})


def test_only_standard_operators_and_a_smaller_file(exported, tmp_path):
    nlp, session, path = exported
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    assert [opset.domain for opset in model.opset_import] == [""]
    spacy_han.export(nlp, small := tmp_path / "small.onnx", small=True)
    assert small.stat().st_size < path.stat().st_size
    assert largest_difference(find_classifier(nlp), open_session(small), texts_for(nlp)) < 0.02


def test_the_command_prints_code_that_runs_and_keeps_other_files(tickets, tmp_path, capsys):
    command = ["export", tickets / "model-best", path := tmp_path / "a.onnx"]
    han(*command)
    exec(textwrap.dedent(han(*command).split("Python:")[1]))
    assert capsys.readouterr().out.strip("[']\n") in spacy.load(tickets / "model-best").get_pipe("textcat").labels
    path.write_bytes(b"someone else's")
    assert "--force" in han(*command, fails=True) and path.read_bytes() == b"someone else's"


def test_a_graph_that_differs_is_not_kept(tickets, tmp_path, monkeypatch):
    monkeypatch.setattr("spacy_han.exporting.ngrams.LOGITS_PER_MARGIN", 0.0)
    assert "differs" in han("export", tickets / "model-best", tmp_path / "a.onnx", fails=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name, words",
    [
        ("v2/han", "tokens.*Train it again"),
        ("v1/transformer", "transformer.*Distil"),
        ("", "tok2vec.*Distil"),
    ],
)
def test_what_cannot_be_exported_is_named(name, words, trained, tmp_path):
    with pytest.raises(HanError, match=words):
        spacy_han.export(FIXTURES / name if name else trained("han-cnn"), tmp_path / "a.onnx")


@spacy.Language.component("override_cats")
def override_cats(doc):
    doc.cats.update({"pos": 1.0} if "refund" in doc.text else {})
    return doc


@pytest.mark.parametrize("other", ["override_cats", "textcat_multilabel"])
def test_export_refuses_to_leave_out_what_changes_the_scores(other, careful, tmp_path):
    nlp = spacy.load(careful)
    nlp.add_pipe("entity_ruler")
    spacy_han.export(nlp, tmp_path / "a.onnx")
    nlp.add_pipe(other)
    with pytest.raises(HanError, match=f"leave out '{other}'.*`component='textcat'`"):
        spacy_han.export(nlp, tmp_path / "b.onnx")
    spacy_han.export(nlp, tmp_path / "b.onnx", component="textcat")
