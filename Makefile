PYTHON ?= python3
VENV ?= .venv
DEV_VENV ?= .venv-dev
# Its CPU build is enough for the tests. pip takes a local or already installed one of this version first.
TORCH ?= torch==2.13.0

.PHONY: example test lint

example: $(VENV)/.installed
	$(VENV)/bin/engine classify examples/messages.csv --limit 20

test: $(DEV_VENV)/.installed
	PYTHONDONTWRITEBYTECODE= $(DEV_VENV)/bin/pytest -n 2 $(ARGS)

lint: $(DEV_VENV)/.installed
	$(DEV_VENV)/bin/ruff check .
	$(DEV_VENV)/bin/ruff format --check .
	$(DEV_VENV)/bin/lint-imports --no-cache
	$(DEV_VENV)/bin/mypy

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(DEV_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(DEV_VENV)
	$(DEV_VENV)/bin/pip install --quiet --no-compile "$(TORCH)" --editable ".[dev]"
	touch $@
