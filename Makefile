PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint refresh

# Trains and scores 1D Darcy flow in both directions.
demo: $(VENV)/.installed
	$(BIN)/hsidsl run specs/darcy_1d.hsi
	@echo "picture: runs/darcy_1d/report.png"

test: lint
	$(BIN)/python -m pytest -q -n 2

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites generated/ and the generated parts of the manual.
refresh: $(VENV)/.installed
	$(BIN)/python scripts/refresh.py

# TORCH picks a build, as in: make demo TORCH="torch --index-url https://download.pytorch.org/whl/cpu"
TORCH ?= torch==2.13.0

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
