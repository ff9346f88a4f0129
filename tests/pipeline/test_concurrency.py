"""One pipeline in several threads or processes."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import spacy
from helpers import (
    build,
    make_rows,
    scores,
    texts_for,
)


@pytest.mark.parametrize("name", ["han", "flat"])
def test_eight_threads_agree_with_one(name):
    nlp = build(name, dropout=0.5)
    texts = [text * 30 for text in texts_for(nlp, 64)]

    def predict(text):
        doc = nlp(text)
        return doc.cats, doc._.attention.tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(predict, texts)) == list(map(predict, texts))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_two_processes(method, tickets, monkeypatch):
    monkeypatch.setattr(spacy.language, "mp", multiprocessing.get_context(method))
    nlp, texts = spacy.load(tickets / "model-best"), [text * 50 for text, _ in make_rows("en", 12)]
    expected = list(nlp.pipe(texts))
    for doc, wanted in zip(nlp.pipe(texts, n_process=2, batch_size=3), expected, strict=True):
        np.testing.assert_allclose(scores(doc), scores(wanted), atol=1e-5)
        np.testing.assert_allclose(doc._.attention, wanted._.attention, atol=1e-5)


@pytest.mark.slow
def test_a_forked_child_keeps_its_threads_and_does_not_hang():
    code = """import os, signal, torch, spacy_han.nn.kernels
torch.set_num_threads(2)
torch.ones(1 << 22).exp()  # Starts PyTorch's threads.
if not os.fork():
    signal.alarm(20)
    os._exit(torch.ones(1 << 22).exp().any() * torch.get_num_threads())
print(os.waitstatus_to_exitcode(os.wait()[1]), bool(torch.ones(1 << 22).exp().all()))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2 True\n"
