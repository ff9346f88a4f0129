"""Near-copies are found, and held out together."""

import random

import numpy as np
import pytest
from helpers import FAST, han
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import DocBin

import spacy_han
from spacy_han.decisions.splitter import Splitter
from spacy_han.errors import HanWarning
from spacy_han.io.data import Data
from spacy_han.io.options import ReadOptions
from spacy_han.text.near_copies import near_copy_texts


def words(rng, count):
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(count))


@pytest.mark.parametrize("texts, variants", [(48, 12), (8, 200)])
def test_any_number_of_near_copies_stay_together(texts, variants):
    rng = random.Random(0)
    bases = [words(rng, 12) for _ in range(texts)]
    copies = [
        f"{rng.choice(['', 'Re: ', 'Fwd: ', 'Re: Fwd: '])}{base}{rng.choice(['', ' Thanks', '!'])}"
        for base in bases
        for _ in range(variants)
    ]
    groups = near_copy_texts(lambda: copies).reshape(texts, variants)
    assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == texts


def test_a_templates_mails_stay_together_and_mails_with_one_footer_do_not():
    rng = random.Random(0)
    templates, footer = [words(rng, 40) for _ in range(4)], words(rng, 60)
    mails = [f"Dear {words(rng, 1)}, {one} Order {rng.randrange(10**8)}" for one in templates for _ in range(150)]
    mails += [f"{words(rng, 5)} {footer}" for _ in range(200)]
    groups = near_copy_texts(lambda: mails, [i // 150 for i in range(600)] + [i % 4 for i in range(200)])
    assert np.sort(np.bincount(groups[:600]))[-4:].min() >= 147 and len(set(groups[600:])) > 190


def test_large_groups_still_fill_a_dev_set():
    parts = Splitter([i // 200 for i in range(5000)], [[i // 1000] for i in range(5000)]).hold_out({"dev": 0.1}, 0)
    assert 400 <= parts.count("dev") <= 600


def test_copies_of_a_given_dev_set_are_not_trained_on(tmp_path):
    rng = random.Random(0)
    rows = [(words(rng, 12), "ab"[i % 2]) for i in range(40)]
    with pytest.warns(HanWarning, match=r"Left out of training.*10 \(rows 0, 1,"):
        spacy_han.train(rows, dev=[(f"Re: {text}", label) for text, label in rows[:10]], out=tmp_path, overrides=FAST)
    assert len(DocBin().from_disk(tmp_path / "corpus" / "train.spacy")) == 30
    with pytest.warns(match="They show the fit"):
        spacy_han.train(rows, dev=rows)


def random_texts(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(f"w{int(rng.paretovariate(0.3)) % 5000}" for _ in range(rng.randint(8, 30))) for _ in range(count)]


@given(st.integers(0, 1000), st.sampled_from(["RE: {}", "FW: FW: {}", "{} Thanks!", "  {}\n"]))
def test_near_copies_are_grouped_and_other_texts_are_not(seed, pattern):
    texts = random_texts(60, seed)
    groups = near_copy_texts(lambda: [*texts, *map(pattern.format, texts)])
    assert np.mean(groups[:60] == groups[60:]) > 0.93 and len(set(groups[:60])) > 56


def test_convert_keeps_near_copies_together_and_warns_of_a_given_file(tmp_path):
    def write(name, starts):
        lines = (f"{start}{text},{i % 2}\n" for i, text in enumerate(random_texts(300)) for start in starts)
        (tmp_path / name).write_text("text,label\n" + "".join(lines))
        return tmp_path / name

    han("convert", write("a.csv", ["", "RE: ", "FW: "]), tmp_path / "corpus")
    parts = (Data(tmp_path / "corpus" / f"{part}.spacy", ReadOptions(), labelled=True) for part in ("train", "dev"))
    train, dev = ({record.text.rpartition(": ")[2] for record in part} for part in parts)
    assert len(dev) > 20 and len(train & dev) <= 1
    assert "near-copy" in han("convert", write("b.csv", [""]), tmp_path / "other", "--dev", write("c.csv", ["RE: "]))
