PYTHON ?= python3
BIN := .venv/bin
EXTRAS := transformers,onnx,llm,sklearn,jieba,dask
# The tests' models are tiny, so two processes do more than two threads.
PYTEST := -m pytest -n 2 --dist worksteal
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))

.PHONY: demo test lint gpu test-lowest test-newest test-install FORCE

demo: .venv/installed
	$(BIN)/python -m spacy project run all
	$(BIN)/python scripts/demo.py training/han/model-best

# Many tests start Python again, so it must be allowed to keep its bytecode.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python $(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Uses the active environment, since it needs CuPy and a CUDA build of PyTorch. DATA holds the corpora.
gpu:
	$(PYTHON) -c "import typer, spacy_han.cli.console as c, spacy_han.pipeline.devices as d; typer.run(c.on_console(lambda: d.use_gpu(0)))"
	$(PYTHON) -m pytest -m gpu
	$(PYTHON) benchmarks/gpu.py $(DATA)

# The quick tests, with the lowest releases that setup.cfg allows, or with the newest ones for PYTHON.
test-lowest: PINS = $(UV) compile -q --no-deps --all-extras --resolution lowest-direct setup.cfg
test-newest: PINS = true
test-lowest test-newest: UV = build/$@/bin/uv pip
test-lowest test-newest:
	$(PYTHON) -m venv --clear build/$@
	build/$@/bin/python -m pip install -q uv
	$(PINS) > build/$@/pins.txt
	$(UV) install -q -p build/$@ -c build/$@/pins.txt -e ".[$(EXTRAS)]" -r requirements-dev.txt
	OMP_NUM_THREADS=1 build/$@/bin/python $(PYTEST) -m "not slow"

test-install:
	$(PYTHON) scripts/check_install.py

examples/node_modules: examples/package.json
	cd examples && npm install --no-audit --no-fund
	touch $@

# A .venv that cannot run pip on a supported Python is made again. Otherwise this file keeps its date.
.venv/pyvenv.cfg: FORCE
	@$(BIN)/python -c "import pip; $(SUPPORTED)" 2>/dev/null || { \
	  $(PYTHON) -c "$(SUPPORTED)" || { echo "spacy-han needs Python 3.11 to 3.14. Name one: make PYTHON=python3.12"; exit 1; }; \
	  echo "Making a new .venv with $(PYTHON)"; $(PYTHON) -m venv --clear .venv; }

.venv/installed: setup.cfg constraints.txt .venv/pyvenv.cfg
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

.venv/installed-dev: setup.cfg constraints.txt requirements-dev.txt .venv/pyvenv.cfg
	$(BIN)/python -m pip install -c constraints.txt -e ".[$(EXTRAS)]" -r requirements-dev.txt
	touch $@ .venv/installed
