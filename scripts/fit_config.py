"""Writes a config again with what a converted corpus calls for: the multi-label pipe, streaming, and vectors."""

import sys
from pathlib import Path

from spacy_han._util.files import write_text
from spacy_han.io.docbins import is_multi_label
from spacy_han.training.plan import bound_memory, make_multi_label
from spacy_han.training.recipes import load_config

source = sys.argv[1]
corpus, vectors, target = map(Path, sys.argv[2:])
config = load_config(source, None, {})
if is_multi_label(corpus):
    make_multi_label(config)
if (corpus / "train.spacy").is_dir():
    bound_memory(config, sharded=True)
if any(vectors.glob("*.cfg")):
    config["paths"]["vectors"] = str(vectors)
write_text(target, config.to_str(interpolate=False))
