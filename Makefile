PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
FUZZ_SECONDS ?= 20
BIN := $(VENV)/bin

.PHONY: demo test test-slow fuzz lint wheels bench

demo: $(VENV)/.base
	$(BIN)/linesift demo

test: $(VENV)/.dev
	$(BIN)/pytest -m 'not slow'

test-slow: $(VENV)/.dev
	$(BIN)/pytest -m slow

fuzz: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz.run --seconds $(FUZZ_SECONDS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheels: $(VENV)/.dev
	$(BIN)/python tests/portability/resolve.py

bench: $(VENV)/.dev $(PEERS)/.peers
	$(BIN)/python tests/benchmarks/imaging.py --peers $(PEERS)/bin/python
	$(BIN)/python tests/benchmarks/detector.py --peers $(PEERS)/bin/python $(if $(LINESIFT_TEST_DATA),--data $(LINESIFT_TEST_DATA))
	$(if $(LINESIFT_TEST_DATA),$(BIN)/python tests/benchmarks/parts.py $(LINESIFT_TEST_DATA)/parts --peer)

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
