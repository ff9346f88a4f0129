PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu

demo: .venv/installed
	$(BIN)/python -m spacy project run all
	$(BIN)/python scripts/demo.py training/han/model-best

# The tests' models are tiny, so two processes do more than two threads.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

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
