PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test

run: .venv/app.installed
	$(BIN)/scan serve $(FLAGS)

test: .venv/tests.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy app scan_core benchmarks assets/build_model.py
	$(BIN)/mypy -c "$$(cat app.py)"
	$(BIN)/lint-imports
	$(BIN)/pytest

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/app.installed: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/tests.installed: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/app.installed
