"""`distill`, from our models and from others."""

import numpy as np
import pytest
import spacy
import srsly
from helpers import FAST, QUICK, accuracy, han, interrupt, make_rows, scores, weights_of
from helpers import train as update
from spacy.language import Language

import spacy_han
from spacy_han import HanError, distill, predict, train
from spacy_han.io.data import Data
from spacy_han.io.options import ReadOptions
from spacy_han.scoring.scorer import AnyScorer
from spacy_han.scoring.workers import Workers
from spacy_han.teachers import teacher as teacher_module
from spacy_han.teachers.augmentation import splice_texts
from spacy_han.teachers.store import Store
from spacy_han.teachers.teacher import make_teacher

pytestmark = pytest.mark.filterwarnings("ignore:There are only")

TEXTS = [text for text, _ in make_rows("en", 300, seed=7)]
STEPS = FAST | {"training.max_steps": 90, "training.eval_frequency": 45}
asked = []


@Language.component("keyword_teacher")
def keyword_teacher(doc):
    asked.append(doc.text)
    doc.cats = {"pos": 0.9 if "superb" in doc.text else 0.1, "neg": 0.8 if "awful" in doc.text else 0.05}
    return doc


@pytest.fixture
def keywords():
    asked.clear()
    nlp = spacy.blank("en")
    nlp.add_pipe("keyword_teacher")
    return nlp


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    nlp = spacy.blank("en")
    nlp.add_pipe(
        "textcat",
        config={
            "model": {
                "@architectures": "spacy.TextCatBOW.v3",
                "exclusive_classes": True,
                "ngram_size": 1,
                "no_output_layer": False,
                "length": 1024,
            }
        },
    )
    update(nlp, steps=200).to_disk(folder := tmp_path_factory.mktemp("stock"))
    return folder


def write_rows(path, rows):
    srsly.write_jsonl(path, [{"text": text, "label": labels[0]} for text, labels in rows])
    return path


def test_a_stock_textcat_teaches_through_the_command(stock, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    labelled, dev = (write_rows(tmp_path / f"{i}.jsonl", make_rows("en", n, seed=i)) for i, n in [(8, 20), (9, 90)])
    flags = ["--labelled", labelled, "--dev", dev, "--precision", 0.9, *QUICK, "--training.max_steps", 90]
    output = han("distill", stock, tmp_path / "a.txt", tmp_path / "out", *flags)
    nlp = spacy.load(tmp_path / "out" / "model-best")
    report = nlp.meta["performance"]
    assert "agrees with the teacher" in output and "only 2" in output and "90% precision" in output
    assert (
        report["agreement"] > 0.9 and report["student"]["accuracy"] > 0.9 and report["teacher"]["texts_per_second"] > 0
    )
    assert accuracy(nlp) > 0.95 and nlp("the film was superb.")._.decision == "pos"


def test_a_multi_label_rule_teaches_its_probabilities_and_no_accuracy_is_claimed(keywords):
    texts = [text for text, _ in make_rows("en", 300, multi=True)]
    nlp = distill(keywords, texts, overrides=STEPS | {"training.max_steps": 180})
    assert nlp.pipe_names[-1] == "textcat_multilabel" and "accuracy" not in nlp.meta["performance"]["student"]
    np.testing.assert_allclose(scores(nlp("the film was superb on a night.")), [0.05, 0.9], atol=0.1)


def test_the_student_is_measured_on_texts_that_it_never_saw(keywords, tmp_path):
    dev = make_rows("en", 40, seed=7)  # The first of the unlabelled texts.
    distill(keywords, TEXTS, dev=dev, out=tmp_path, overrides=FAST)
    read = spacy.tokens.DocBin().from_disk
    parts = [
        {doc.text for doc in read(tmp_path / "corpus" / f"{n}.spacy").get_docs(keywords.vocab)}
        for n in ("train", "dev")
    ]
    assert len(parts[0]) > len(TEXTS) and parts[1] and not parts[0] & (parts[1] | {text for text, _ in dev})


def test_resuming_asks_the_teacher_nothing_twice(keywords, tmp_path, monkeypatch):
    tmp_path /= "out"
    monkeypatch.setattr(teacher_module, "_TEXTS_AT_ONCE", 50)
    whole = distill(keywords, TEXTS, overrides=FAST)
    expected, write = list(asked), Store.put
    asked.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "put", lambda *a, **k: write(*a, **k) or len(asked) > 150 and interrupt())
        distill(keywords, TEXTS, out=tmp_path, overrides=FAST)
    resumed = distill(keywords, TEXTS, out=tmp_path, overrides=FAST, resume=True)
    distill(keywords, TEXTS, out=tmp_path, overrides=FAST, resume=True)
    assert asked == expected and all((weights_of(resumed)[k] == v).all() for k, v in weights_of(whole).items())


def test_an_encoder_teacher_gives_its_vectors_but_not_its_requirements(tiny_encoder, tmp_path):
    teacher = train(make_rows("en", 100), encoder=tiny_encoder, overrides=FAST)
    nlp = distill(teacher, TEXTS, out=tmp_path, overrides=STEPS)
    assert spacy.load(tmp_path / "vectors").vocab.has_vector("query")  # Only the encoder knows this word.
    assert accuracy(nlp) > 0.95 and nlp.meta["requirements"] == [f"spacy-han>={spacy_han.__version__}"]


def test_a_chinese_teacher_gets_the_bilstm(trained):
    nlp = distill(trained("flat"), [text for text, _ in make_rows("zh", 300)], overrides=STEPS)
    assert "BiLSTM" in str(nlp.config) and accuracy(nlp) > 0.9


@pytest.mark.slow
def test_the_teacher_runs_in_several_processes(stock):
    records = Data(TEXTS, ReadOptions(), labelled=False)
    one, two = (
        [reply.answer["pos"] for batch in make_teacher(stock, None, Workers(n)).replies(records) for reply in batch]
        for n in (1, 2)
    )
    assert len(one) == len(TEXTS) and one == pytest.approx(two, abs=1e-6)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_file_of_predictions_trains_as_soft_labels(suffix, trained, tmp_path):
    predict(trained("han"), [*TEXTS[:100], ""], output=tmp_path / f"a.{suffix}")
    with pytest.warns(UserWarning, match="no text"):
        nlp = train(tmp_path / f"a.{suffix}", overrides=FAST)
    assert nlp.pipe_names[-1] == "textcat" and accuracy(nlp) > 0.9


def test_warnings_and_errors(keywords):
    with pytest.warns(UserWarning, match="'pos' to 100%"):
        distill(keywords, TEXTS[::2], overrides=FAST)
    with pytest.raises(HanError, match="sets no doc.cats"):
        distill(spacy.blank("en"), TEXTS)
    with pytest.raises(HanError, match="`dev=`"):
        distill(keywords, TEXTS, precision=0.9)


def test_spliced_texts_are_new_seeded_and_made_of_the_given_words():
    texts = [" ".join(f"{kind}{i}" for i in range(8)) for kind in "abc"]
    made = splice_texts(texts, 60, 0, spaced=True)
    assert made == splice_texts(texts, 60, 0, spaced=True) and len(set(made) - set(texts)) > 30
    assert {word for text in made for word in text.split()} == set(" ".join(texts).split())
    assert {len({word[0] for word in text.split()}) for text in made} == {1, 2}
    assert set("".join(splice_texts(["一二三四", "五六七八"], 9, 0, spaced=False))) <= set("一二三四五六七八")


def by_clue(texts):
    asked.extend(texts)
    return ["pos" if "superb" in text else "neg" for text in texts]


@pytest.mark.parametrize("odd", [{"pos": 0, "neg": 0}, {"pos": float("nan"), "neg": 1}, {}, {"pos": "high"}])
def test_one_unusable_answer_is_skipped_and_listed(odd):
    nlp, name = spacy.blank("en"), f"odd{len(str(odd))}"

    @Language.component(name)
    def only_the_top_label(doc):
        doc.cats = odd if doc.text == "odd one" else {by_clue([doc.text])[0]: 0.9}
        return doc

    nlp.add_pipe(name)
    with pytest.warns(UserWarning) as caught:
        student = distill(nlp, ["odd one", *TEXTS], labelled=make_rows("en", 4), extra_text=0, overrides=FAST)
    said = " ".join(str(one.message) for one in caught)
    assert student.pipe_names[-1] == "textcat" and "1 (row 0)" in said and "lacks" not in said


def test_your_own_codes_answers_are_reused_only_on_request_and_by_text(tmp_path):
    out, keywords = tmp_path / "student", {"extra_text": 0, "overrides": FAST}
    spacy_han.label(TEXTS, teacher=by_clue, output=tmp_path / "labelled.csv")
    asked.clear()
    assert accuracy(distill(by_clue, ["a new text", *TEXTS], out=out, resume=True, **keywords)) > 0.9
    assert asked == ["a new text"]
    with pytest.raises(HanError, match="another teacher"):
        distill(lambda texts: by_clue(texts)[::-1], TEXTS, out=out, resume=True, **keywords)
    distill(by_clue, TEXTS, out=out, force=True, **keywords)
    assert set(asked[1:]) == set(TEXTS)


def test_force_keeps_a_known_teachers_answers(stock, tmp_path, monkeypatch):
    distill(stock, TEXTS, out=tmp_path / "student", overrides=FAST)
    monkeypatch.setattr(AnyScorer, "score", interrupt)
    assert accuracy(distill(stock, TEXTS, out=tmp_path / "student", overrides=FAST, force=True)) > 0.9


def test_a_new_text_changes_few_made_up_ones():
    texts = sorted(set(TEXTS))
    before, after = (set(splice_texts(own, 2 * len(own), 0, spaced=True)) for own in (texts, ["a new text", *texts]))
    assert len(after - before) <= 6
