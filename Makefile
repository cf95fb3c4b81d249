PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet -c constraints.txt

.PHONY: demo test test-browser test-gpu lint benchmark notebooks clean

demo: .venv/installed
	$(BIN)/extractor demo

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-browser: .venv/installed-test
	$(PIP) -e ".[browser]"
	$(BIN)/pytest -q -m browser

# The benchmark comes first, since it stops where there is no GPU, and pytest would only skip.
test-gpu: .venv/installed-test
	$(PIP) -e ".[benchmark]"
	$(BIN)/python benchmarks/devices.py
	$(BIN)/pytest -q -m cuda
	$(BIN)/python benchmarks/run.py --device cuda exploring minimizing scale

benchmark: .venv/installed
	$(PIP) -e ".[benchmark]"
	$(BIN)/python benchmarks/run.py $(ARGS)

notebooks: .venv/installed-test
	$(BIN)/python notebooks/refresh.py

clean:
	rm -rf .venv build *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) -e ".[notebook]"
	touch $@

.venv/installed-test: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) -e ".[test]"
	touch $@
