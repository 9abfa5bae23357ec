PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
BIN := $(VENV)/bin

.PHONY: demo test lint bench

demo: $(VENV)/.base
	$(BIN)/linesift demo

test: $(VENV)/.dev
	$(BIN)/pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev $(PEERS)/.peers
	$(BIN)/python tests/benchmarks/imaging.py --peers $(PEERS)/bin/python
	$(BIN)/python tests/benchmarks/detector.py --peers $(PEERS)/bin/python

%/bin/python:
	$(PYTHON) -m venv $*

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[train,mqtt,dev]'
	touch $@

# The peers' licences keep them out of the product's environment.
$(PEERS)/.peers: tests/benchmarks/peers.txt | $(PEERS)/bin/python
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@
