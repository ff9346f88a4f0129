"""The update loop, the choice of the best model, and initialisation from a config."""

import math
import shutil

import pytest
import spacy
import srsly
import torch
from helpers import QUICK, SAMPLES, han, make_examples, make_rows, module_of, weights_of
from spacy.cli.train import train as spacy_train

from spacy_han.pipeline.components import find_classifier
from spacy_han.pipeline.reader import DocBinCorpus
from spacy_han.training import loop
from spacy_han.training.recipes import blank_pipeline, load_config
from spacy_han.training.validation import calibrate, predict_held_out

TICKETS = SAMPLES / "tickets.csv"
WITH_DEV = [*QUICK, "--dev", 0.1]


def test_the_lowest_dev_loss_is_kept_and_patience_counts_from_it(tmp_path, monkeypatch, evaluations):
    losses, weights = iter([5, 3, 4, 2, 2, 6, 7, 1]), []

    def scripted(component, *rows):
        fit = calibrate(component, *rows)
        weights.append({name: tensor.clone() for name, tensor in component.classifier.state_dict().items()})
        return fit._replace(loss=next(losses))

    monkeypatch.setattr(loop, "calibrate", scripted)
    han("train", TICKETS, tmp_path, *WITH_DEV, "--training.eval_frequency", 2, "--training.patience", 6)
    assert [step for step, saved in evaluations if saved] == [2, 4, 8] and evaluations[-1][0] == 14
    torch.testing.assert_close(weights_of(spacy.load(tmp_path / "model-best")), weights[3], atol=0, rtol=0)


def test_accumulated_gradients_make_the_whole_batchs_update(tmp_path, monkeypatch):
    sizes, update = [], spacy.pipeline.TextCategorizer.update
    monkeypatch.setattr(
        spacy.pipeline.TextCategorizer,
        "update",
        lambda pipe, examples, **options: sizes.append(len(examples)) or update(pipe, examples, **options),
    )
    flags = [*WITH_DEV, "--training.max_steps", 2, "--training.dropout", 0, "--training.optimizer.eps", 1e-3]
    for parts in 1, 4:
        han("train", TICKETS, tmp_path / str(parts), *flags, "--training.accumulate_gradient", parts)
    assert sizes == [16] * 3 + [4] * 12
    torch.testing.assert_close(*(weights_of(spacy.load(tmp_path / n / "model-best")) for n in "14"), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["tickets.csv", "tickets-multi.jsonl"])
def test_spacy_train_can_pick_its_model_by_the_calibrated_dev_loss(name, tmp_path):
    han("train", SAMPLES / name, tmp_path, *QUICK, "--dev", 0.2)
    weights = {"cats_score": 0.0, "cats_micro_f": 0.0, "cats_likelihood": 1.0}
    spacy_train(tmp_path / "config.cfg", tmp_path, overrides={"training.dropout": 0, "training.score_weights": weights})
    nlp = spacy.load(tmp_path / "model-best")
    component, dev = find_classifier(nlp), list(DocBinCorpus(tmp_path / "corpus" / "dev.spacy").inputs(nlp, 0))
    fit = calibrate(component, predict_held_out(nlp, component, dev))
    assert nlp.meta["performance"]["cats_likelihood"] == pytest.approx(math.exp(-fit.loss), rel=1e-4)
    assert {key for key, weight in nlp.config["training"]["score_weights"].items() if weight} == {"cats_likelihood"}


@pytest.mark.parametrize("corpus_is_gone", [False, True])
def test_initialising_again_takes_only_the_new_examples(corpus_is_gone, tickets):
    config = spacy.util.load_config(tickets / "config.cfg")
    if corpus_is_gone:
        config["paths"]["train"] += ".gone"
    nlp = spacy.util.load_model_from_config(config, auto_fill=True)
    nlp.initialize(lambda: make_examples(nlp, make_rows("en", 4)))
    assert nlp.get_pipe("textcat").labels == ("pos", "neg") and nlp.pipe_names == ["han_sentencizer", "textcat"]


@pytest.mark.parametrize("reader", ["spacy-han.Corpus.v1", "spacy.Corpus.v1"])
def test_the_whole_corpus_is_counted_with_any_reader(reader, tickets):
    config = spacy.util.load_config(tickets / "config.cfg")
    config["corpora"]["train"] = {"@readers": reader, "path": "${paths.train}"}
    nlp = spacy.training.initialize.init_nlp(config)
    assert module_of(nlp).saved_state.states["spare_words"] == 1 and find_classifier(nlp).shim.corpus is None


def test_training_reads_the_tokens_of_a_changed_tokenizer(tickets):
    nlp, corpus = blank_pipeline(load_config("han", None, {})), DocBinCorpus(tickets / "corpus" / "train.spacy")
    assert "cel" not in {token.text for example in corpus(nlp) for token in example.predicted}
    nlp.tokenizer.add_special_case("parcel", [{"ORTH": "par"}, {"ORTH": "cel"}])
    assert "cel" in {token.text for example in corpus(nlp) for token in example.predicted}


def test_calibrating_on_a_corpus_takes_its_dev_part(tickets, tmp_path):
    han("convert", TICKETS, tmp_path / "corpus")
    fitted = []
    for i, dev in enumerate([tmp_path / "corpus", tmp_path / "corpus" / "dev.spacy"]):
        shutil.copytree(tickets / "model-best", tmp_path / str(i))
        han("calibrate", tmp_path / str(i), dev)
        fitted.append(module_of(spacy.load(tmp_path / str(i))).calibration.mix.tolist())
    assert fitted[0] == fitted[1]
    (tmp_path / "corpus" / "dev.spacy").unlink()
    assert "no dev part" in han("calibrate", tmp_path / "0", tmp_path / "corpus", fails=True)


def test_odd_spaces_in_a_file_give_the_clean_corpus(tmp_path):
    rows = list(srsly.read_jsonl(SAMPLES / "tickets-multi.jsonl"))
    srsly.write_jsonl(tmp_path / "a.jsonl", [row | {"text": " " + row["text"].replace(" ", "\xa0")} for row in rows])
    han("convert", tmp_path / "a.jsonl", tmp_path / "odd")
    han("convert", SAMPLES / "tickets-multi.jsonl", tmp_path / "clean")
    assert (tmp_path / "odd" / "train.spacy").read_bytes() == (tmp_path / "clean" / "train.spacy").read_bytes()
