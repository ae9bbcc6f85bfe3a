PYTHON ?= python3
# Tests of an extra that is left out skip. `make test EXTRAS=dev,all,models` runs them all.
EXTRAS ?= dev,cloud,sagemaker,serve
BIN := .venv/bin

.PHONY: demo test lint with-extras

demo: $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	$(BIN)/recordio demo
	@echo; echo "To try those, first run: . $(BIN)/activate"

test: with-extras
	$(BIN)/python -m pytest

lint: with-extras
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

with-extras: $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]"

$(BIN)/pip:
	$(PYTHON) -m venv .venv
