"""A run: request and data -> `Corpus` -> `Split` -> `Plan` -> a config -> the loop. `run.py` puts them together."""
