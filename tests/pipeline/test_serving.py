"""A pipeline in a server: threads, unseen words, and a busy machine."""

import json
import pickle
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest
import spacy
import torch
from helpers import FLAT, HAN, NGRAMS, ROOT, add_classifier, make_rows, scores, train
from hypothesis import given
from hypothesis import strategies as st

import spacy_han
from spacy_han.nn.kernels import threads
from spacy_han.scoring import scorer

TOKENIZER = {"@tokenizers": "spacy-han.Tokenizer.v1"}


def shipped(lang, **settings):
    return spacy.blank(lang, config={"nlp": {"tokenizer": TOKENIZER | settings}})


@pytest.fixture(scope="module", params=["en", "zh"])
def served(request):
    nlp = shipped(request.param)
    nlp.add_pipe("han_sentencizer")
    model = HAN | {"ngrams": NGRAMS} if nlp.lang == "en" else FLAT | {"ngrams": NGRAMS | {"unit": "char"}}
    add_classifier(nlp, model | {"own_tokens": True})
    return train(nlp, steps=10)


def unseen(count, client=0):
    return [f"{text} w{client}x{i}. Zq{i}y{client}!" for i, (text, _) in enumerate(make_rows("en", count, seed=client))]


def matrix(rows):
    return np.array([list(row["cats"].values()) for row in rows])


PARTS = ["superb", "Awful", "don't", " ", " ", "\n\n", "\xa0", ".", '"', "<br />", "好", "差", "。", "!" * 20, "3.5"]


@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=12).map("".join), min_size=1, max_size=6))
def test_scoring_without_docs_gives_the_scores_of_docs(served, texts):
    texts = [text if text.strip() else "" for text in texts]
    found, docs = scorer.Scorer(served).score(list(map(scorer.Text, texts))), list(served.pipe(texts))
    np.testing.assert_allclose(found.decisions.scores, list(map(scores, docs)), atol=1e-6)
    np.testing.assert_allclose(found.decisions.confidence, [doc._.confidence for doc in docs], atol=1e-6)


def test_predict_leaves_no_word_in_the_pipeline(served):
    texts, words = unseen(300, client=9), len(served.vocab.strings)
    expected = matrix(spacy_han.predict(served, texts))
    assert len(served.vocab.strings) == words
    np.testing.assert_allclose(list(map(scores, served.pipe(texts))), expected, atol=1e-6)


def test_a_pipeline_that_needs_docs_is_safe_in_threads_too(trained, monkeypatch):
    nlp = pickle.loads(pickle.dumps(trained("han-cnn")))
    monkeypatch.setattr(scorer, "_MAX_WORDS", 0)
    words = len(nlp.vocab.strings)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda i: [spacy_han.predict(nlp, [text])[0] for text in unseen(8, i)], range(8)))
    assert len(nlp.vocab.strings) == words
    for i, rows in enumerate(found):
        np.testing.assert_allclose(matrix(rows), [scores(nlp(text)) for text in unseen(8, i)], atol=1e-6)


@pytest.mark.parametrize("other_has_zone", [True, False])
def test_a_memory_zone_that_threads_share_is_refused(served, other_has_zone):
    def other():
        if not other_has_zone:
            return served("Other words.")
        with served.memory_zone():
            return served("Other words.")

    def both():
        with served.memory_zone(), ThreadPoolExecutor(1) as pool:
            served("Unseen zyx.")
            assert "spacy_han.predict" in str(pool.submit(other).exception())
            assert pool.submit(spacy_han.predict, served, ["Safe here."]).result()[0]["predicted"]

    if other_has_zone:  # Its end has freed the first thread's words, so that one must not return scores either.
        with pytest.raises(spacy_han.HanError, match="memory_zone"):
            both()
    else:
        both()
    assert served("Unseen zyx.").text == "Unseen zyx."


@pytest.mark.slow
def test_the_manuals_server_with_eight_clients(tickets, monkeypatch):
    uvicorn = pytest.importorskip("uvicorn")
    manual, app = (ROOT / "docs" / "serving.md").read_text("utf-8"), {}
    source = re.search(r"```py\n(.*?)```", manual, re.S)[1]
    exec(source.replace("tickets/model-best", (tickets / "model-best").as_posix()), app)
    words, server = len(app["nlp"].vocab.strings), uvicorn.Server(uvicorn.Config(app["app"], log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/classify"

        def client(number):
            bodies = (json.dumps({"texts": [text]}).encode() for text in unseen(25, number))
            requests = (Request(url, body, {"Content-Type": "application/json"}) for body in bodies)
            return [json.load(build_opener(ProxyHandler({})).open(request, timeout=60))[0] for request in requests]

        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with ThreadPoolExecutor(8) as pool:
                found = list(pool.map(client, range(8)))
        finally:
            server.should_exit = True
            thread.join()
    assert len(app["nlp"].vocab.strings) == words
    for number, rows in enumerate(found):
        np.testing.assert_allclose(matrix(rows), list(map(scores, app["nlp"].pipe(unseen(25, number)))), atol=1e-6)


@pytest.fixture
def four_threads(request, monkeypatch):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    monkeypatch.setattr(threads, "_cpus", lambda: 3)
    torch.set_num_threads(4)


@pytest.mark.parametrize(
    "positions, pytorch, expected",
    [(50, False, (1, 1)), (50, True, (1, 1)), (5000, False, (1, 3)), (5000, True, (3, 1))],
)
def test_a_small_batch_takes_one_thread_and_a_large_one_the_quota(four_threads, positions, pytorch, expected):
    with threads.using_threads(positions, pytorch=pytorch), ThreadPoolExecutor(1) as pool:
        assert (torch.get_num_threads(), threads.count()) == expected
        assert pool.submit(torch.get_num_threads).result() == 4
    assert torch.get_num_threads() == 4


def test_scores_do_not_depend_on_the_number_of_threads(served, four_threads):
    texts = [text * 20 for text in unseen(30)]
    shared = spacy_han.predict(served, texts)
    torch.set_num_threads(1)
    assert spacy_han.predict(served, texts) == shared


def test_a_jieba_pipeline_can_be_pickled():
    pytest.importorskip("jieba")
    assert [token.text for token in pickle.loads(pickle.dumps(shipped("zh", segmenter="jieba")))("酒店很好")][
        0
    ] == "酒店"


def test_japanese_takes_long_texts_threads_and_pickling():
    pytest.importorskip("sudachipy")
    nlp, sentence = pickle.loads(pickle.dumps(shipped("ja"))), "この映画はとても面白かった。"
    words = [token.text for token in nlp(sentence)]
    assert [token.text for token in nlp(sentence * 1200)] == words * 1200
    for text in "ー" * 17_000, "㍿" * 8000 + " \n a":
        assert nlp(text).text == text
    with ThreadPoolExecutor(8) as pool:
        assert {len(doc) for doc in pool.map(nlp, [sentence * 30] * 32)} == {30 * len(words)}


def test_a_pipeline_whose_first_text_is_in_a_memory_zone_keeps_its_special_cases(tickets):
    nlp = spacy.load(tickets / "model-best")
    for _ in range(2):
        with nlp.memory_zone():
            assert [token.text for token in nlp("It isn't here, e.g. late.")][1:3] == ["is", "n't"]
    assert [token.text for token in nlp("It isn't here.")] == ["It", "is", "n't", "here", "."]
