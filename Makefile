PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu

demo: .venv/installed
	$(BIN)/python -m spacy project run all
	$(BIN)/python scripts/demo.py training/han/model-best

test: .venv/installed-dev
	$(BIN)/python -m pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Uses the active environment, since it needs CuPy and a CUDA build of PyTorch. DATA holds the corpora.
gpu:
	$(PYTHON) -c "from spacy_han.bridge.devices import use_gpu; use_gpu(0)"
	$(PYTHON) -m pytest -m gpu
	$(PYTHON) benchmarks/gpu.py $(DATA)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

.venv/installed-dev: setup.cfg constraints.txt requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e ".[transformers,sklearn,jieba,dask]" -r requirements-dev.txt
	touch $@ .venv/installed
