import gc
import os
import shutil
from functools import cache

import catalogue
import pytest
import torch
from helpers import CLUES, FILLER, FOLDED, MODELS, QUICK, SAMPLES, build, han, make_rows
from hypothesis import settings

import spacy_han
from spacy_han.training import loop

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


# spaCy's registries search every installed package for each name in a config, which is slow.
if hasattr(catalogue.Registry, "_get_entry_points"):
    catalogue.Registry._get_entry_points = cache(catalogue.Registry._get_entry_points)


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection walks the libraries' million objects.
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def trained():
    """Pipelines by name, shared between tests. A test that changes one must build its own."""
    return cache(build)


@pytest.fixture(params=list(MODELS))
def nlp(request, trained):
    return trained(request.param)


@pytest.fixture(scope="session")
def tickets(tmp_path_factory):
    """The folder that `spacy han train` leaves for the sample tickets."""
    out = tmp_path_factory.mktemp("tickets")
    han("train", SAMPLES / "tickets.csv", out, *QUICK)
    return out


@pytest.fixture(scope="session")
def multi_tickets(tmp_path_factory):
    out = tmp_path_factory.mktemp("multi")
    han(
        "train",
        SAMPLES / "tickets-multi.jsonl",
        out,
        "--dev",
        0.2,
        *QUICK,
        "--training.max_steps",
        150,
        "--training.eval_frequency",
        75,
    )
    return out


@pytest.fixture(scope="session")
def careful(tmp_path_factory):
    """The folder of a model that promises 80% precision."""
    out = tmp_path_factory.mktemp("careful")
    spacy_han.train(
        [(text, label) for text, (label,) in make_rows("en", 200)], out=out, precision=0.8, overrides=FOLDED
    )
    return out / "model-best"


@pytest.fixture
def evaluations(monkeypatch):
    """A list that gains (step, whether the model was saved) at each evaluation of a training run."""
    evaluate, steps = loop._Keeper.evaluate, []

    def recording(keeper, progress, epoch):
        fit = evaluate(keeper, progress, epoch)
        steps.append((progress.steps - 1, progress.best_steps == progress.steps))
        return fit

    monkeypatch.setattr(loop._Keeper, "evaluate", recording)
    return steps


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A folder with a random BERT that knows the toy corpora's words."""
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("encoder")
    words = [word for lang in FILLER for word in (*FILLER[lang], *CLUES[lang].values())]
    pieces = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ":", "query", *words])
    (folder / "vocab.txt").write_text("\n".join(pieces), "utf-8")
    transformers.BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=32, **shape))
    model.embeddings.position_embeddings.weight.data /= 10  # So that words count for more than their places.
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
