"""The steps of a training run, which `run.py` joins: request and data, `Corpus`, `Split`, `Plan`, config, loop."""
