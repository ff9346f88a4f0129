"""Our word2vec kernel beside gensim's: the time, and the accuracy of a HAN that starts from the vectors."""

import time
from functools import partial
from pathlib import Path

import numpy as np
from common import arguments, markdown, read
from few_tasks import kept

import spacy_han
from spacy_han._util.progress import showing_progress
from spacy_han.text.tokens import Tokens
from spacy_han.training.recipes import blank_pipeline, load_config
from spacy_han.training.vectors import train_vectors


def measure(data: Path, trainer: str, seed: int, folder: Path) -> list[float]:
    rows, nlp = read(data, "aclimdb", "train", 2000), blank_pipeline(load_config("han-paper", None, {}))
    docs, began = [nlp.make_doc(row["text"]) for row in rows], time.process_time()
    train_vectors(nlp, docs, folder, Tokens, width=200, seed=seed, trainer=trainer)
    seconds, steps = time.process_time() - began, {"training.max_steps": 200, "training.eval_frequency": 50}
    model = spacy_han.train(rows, config="han-paper", vectors=folder, seed=seed, overrides=steps)
    return [seconds, 100 * spacy_han.evaluate(model, read(data, "aclimdb", "test", 3000)).accuracy]


if __name__ == "__main__":
    args, runs = arguments(__doc__).parse_args(), {"builtin": [], "gensim": []}
    with showing_progress(False):
        for seed, trainer in ((seed, trainer) for seed in range(3) for trainer in runs):
            folder = args.work / "word-vectors" / f"{trainer}-{seed}"
            runs[trainer].append(kept(folder.with_suffix(".json"), partial(measure, args.data, trainer, seed, folder)))
    print(markdown(["trainer", "CPU s", "accuracy"], [[name, *np.mean(own, 0).round(1)] for name, own in runs.items()]))
