PYTHON ?= python3.15
# Some peers have no build for Python 3.15.
PEERS_PYTHON ?= python3.14
# To use an environment of your own, such as the one of environment.yml: make test ENV=$CONDA_PREFIX
ENV ?= .venv
BIN := $(ENV)/bin
READY := $(if $(filter .venv,$(ENV)),.venv/ready)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4
PEERS := .venv-peers

.PHONY: study paper redraw test test-slow test-browser lab bench bench-gpu bench-size leaderboard

study: $(READY)
	$(BIN)/seqrec study

paper: $(READY)
	$(BIN)/seqrec study --profile paper --out .

redraw: $(READY)
	$(BIN)/seqrec study --redraw

leaderboard: $(READY)
	$(BIN)/python -m benchmarks.leaderboard

# Kernels are compiled once, beside mypy. The notebooks get an empty cache, so that they really train.
test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy & OMP_NUM_THREADS=1 $(BIN)/python -m seqrec_lib.models.warm_up && wait $$!
	rm -rf out/test-cache
	SEQREC_CACHE="$(CURDIR)/out/test-cache" $(PYTEST) --dist loadfile --no-loadscope-reorder --nbval-lax --nbval-current-env notebooks tests

test-slow: $(READY)
	$(BIN)/pytest -q -m slow

# Needs Chromium on the PATH, or its path in $CHROMIUM.
test-browser: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt playwright
	$(BIN)/pytest -q -s -m browser

lab: $(READY)
	$(BIN)/jupyter-lab notebooks

bench: $(READY) $(PEERS)/ready
	$(BIN)/python -m benchmarks.compare $(PEERS)/bin/python
	$(BIN)/python -m benchmarks.scaling

bench-gpu: $(READY)
	$(PYTEST) tests/models/neural/test_cuda.py
	$(BIN)/python -m benchmarks.gpu ml-1m

bench-size: $(READY)
	$(BIN)/python -m benchmarks.full_size
	$(BIN)/python -m benchmarks.growth

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[sample,test]'
	touch $@

$(PEERS)/ready: benchmarks/peers.txt
	$(PEERS_PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@
