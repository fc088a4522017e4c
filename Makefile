# Each target does its own set-up. All that it needs is Python 3.11+ and a package index.
PYTHON ?= python3
VENV ?= .venv
SEED ?= 1
KILLS ?= 1000
LANES ?= 6
BIN := $(VENV)/bin
# Three at a time on two cores, since many tests wait for a server.
PYTEST := $(BIN)/python -m tests.support.offline $(BIN)/pytest -n 3 --dist loadscope

.PHONY: demo test test-slow test-all soak lint bench lock

demo: $(VENV)/.runtime
	$(BIN)/backout demo

test: $(VENV)/.dev
	$(BIN)/python -m tests.support.tools
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	$(BIN)/python -m tests.support.tools --all
	$(PYTEST) -m slow --no-loadscope-reorder

test-all: test test-slow

soak: $(VENV)/.dev
	$(BIN)/python -m tests.support.tools temporal aws2 kubernetes
	$(BIN)/python -m tests.support.offline $(BIN)/python -m tests.chaos.soak \
		--kills $(KILLS) --seed $(SEED) --lanes $(LANES) --only "$(ONLY)"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m tests.support.tools temporal kubernetes terraform terraform-aws gcloud \
		version-control
	$(BIN)/python -m benchmarks

# Needs uv.
lock:
	uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install -q -c requirements.lock -e .
	touch $@

$(VENV)/.dev: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install -q -c requirements.lock -e '.[dev]'
	touch $@ $(VENV)/.runtime
