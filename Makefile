PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each worker may load TensorFlow, so memory limits how many are worth having.
PYTEST := $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4

.PHONY: install demo test test-all test-remote lint

install:
	VENV="$(VENV)" $(PYTHON) tasks.py install

demo: install
	$(BIN)/lizardseg demo

test: install
	$(PYTEST) -m "not slow"

test-all: test
	$(PYTEST) -m slow

test-remote: install
	.ci/isolated $(BIN)/python -m pytest -q tests/remote

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
