PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet -c constraints.txt

.PHONY: demo test lint benchmark clean

demo: .venv/installed
	$(BIN)/extractor demo

test: lint
	$(BIN)/pytest -q -n 2

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python benchmarks/explore.py

clean:
	rm -rf .venv build *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) -e .
	touch $@

.venv/installed-test: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) -e ".[test]"
	touch $@
