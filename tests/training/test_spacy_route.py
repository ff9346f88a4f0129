"""spaCy's own commands, with the configs that we ship."""

import numpy as np
import pytest
import spacy
from helpers import SAMPLES, han, module_of
from spacy.cli.debug_config import debug_config
from spacy.cli.debug_data import debug_data
from spacy.cli.train import train as spacy_train

import spacy_han
from spacy_han.errors import HanWarning
from spacy_han.training.recipes import recipe_names


@pytest.fixture(scope="module", params=["support.csv", "tickets-multi.jsonl"])
def corpus(request, tmp_path_factory):
    """A folder with DocBins, and the config for them."""
    folder = tmp_path_factory.mktemp("corpus")
    han("convert", SAMPLES / request.param, folder, "--dev", 0.3, "--test", 0)
    (folder / "han.cfg").write_text(han("config", "han", *["--multi-label"] * ("multi" in request.param)))
    return folder


def paths(corpus, dev="dev"):
    return {"paths.train": str(corpus / "train.spacy"), "paths.dev": str(corpus / f"{dev}.spacy")}


@pytest.mark.parametrize("name", recipe_names())
def test_debug_config_accepts_each_config(name, tmp_path, capsys):
    (tmp_path / "printed.cfg").write_text(han("config", name))
    debug_config(tmp_path / "printed.cfg")
    assert "Config is valid" in capsys.readouterr().out


@pytest.mark.parametrize("corpus", ["support.csv"], indirect=True)  # spaCy refuses fewer than 100 training rows.
def test_debug_data_accepts_the_config(corpus, capsys):
    debug_data(corpus / "han.cfg", config_overrides=paths(corpus), silent=False)
    assert "Pipeline can be initialized with data" in capsys.readouterr().out


def test_spacy_train_gives_the_model_that_our_command_does(corpus, tmp_path, capsys):
    spacy_train(corpus / "han.cfg", tmp_path, overrides=paths(corpus))
    assert "CATS_SCORE" in capsys.readouterr().out
    plain = spacy.load(tmp_path / "model-best")
    ours = spacy_han.train(corpus / "train.spacy", dev=corpus / "dev.spacy")
    for text in "I was charged twice.", "The app crashes, and my parcel is late.":
        assert plain(text).cats == pytest.approx(ours(text).cats, abs=0.02)


def test_spacy_train_does_not_calibrate_on_rows_that_it_learned(corpus, tmp_path):
    with pytest.warns(HanWarning, match="learned from every dev row"):
        spacy_train(corpus / "han.cfg", tmp_path, overrides=paths(corpus, dev="train"))
    calibration = module_of(spacy.load(tmp_path / "model-best")).calibration
    np.testing.assert_allclose(calibration.mix, calibration.prior)
    assert calibration.kept is None
