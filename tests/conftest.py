from functools import cache

import pytest
import torch
from helpers import MODELS, QUICK, SAMPLES, build, han
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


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
