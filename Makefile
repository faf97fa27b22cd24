PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-all test-remote lint

install:
	VENV="$(VENV)" $(PYTHON) tasks.py install

demo: install
	$(BIN)/lizardseg demo

test: install
	$(BIN)/python -m pytest -q -m "not slow"

test-all: install
	$(BIN)/python -m pytest -q

test-remote: install
	.ci/isolated $(BIN)/python -m pytest -q tests/remote

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
