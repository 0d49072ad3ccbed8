PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint
run: .venv/run
	$(BIN)/python train.py agent=via_point $(ARGS)

test: .venv/dev
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy viatorch train.py

.venv/run: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/dev: .venv/run
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
