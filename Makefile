PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint lowest refresh gpu wheels

# Trains and scores 1D Darcy flow in both directions.
demo: $(VENV)/.installed
	$(BIN)/hsidsl run specs/darcy_1d.hsi
	@echo "picture: runs/darcy_1d/report.png"

# Tests start many programs, which would each compile the source where Python writes no bytecode.
test: lint
	$(BIN)/python -m compileall -q hsidsl
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs a wheel on the oldest Python and the lowest versions that pyproject.toml allows, and uses it as a user
# would. UV_TORCH_BACKEND=cpu saves downloading CUDA.
lowest:
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(PYTHON) -m pip install --quiet --target $$scratch/tools uv; uv=$$scratch/tools/bin/uv; \
	$$uv venv --quiet --python $$(sed -n 's/requires-python = ">=\(.*\)"/\1/p' pyproject.toml) $$scratch/venv; \
	$$uv pip install --quiet --python $$scratch/venv --resolution lowest-direct ".[meshes,tensorboard,zarr]"; \
	cd $$scratch; venv/bin/python -I $(CURDIR)/.ci/smoke.py --lowest

# Rewrites generated/ and the generated parts of the manual.
refresh: $(VENV)/.installed
	$(BIN)/python scripts/refresh.py

# The CUDA tests and four short runs, in ten minutes. It installs nothing, so it needs no network.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))

gpu:
	$(GPU_PYTHON) benchmarks/gpu.py

# For `make gpu` on an offline x86-64 Linux machine: the packages that a usual PyTorch image lacks.
# POT's wheel is twenty times as large from 0.9.7 on.
WHEELS_PYTHON ?= 3.12
DOWNLOAD = $(PYTHON) -m pip download --quiet --only-binary=:all: --python-version $(WHEELS_PYTHON) \
	--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 --dest wheels/$(WHEELS_PYTHON)

wheels:
	rm -rf wheels/$(WHEELS_PYTHON)
	$(DOWNLOAD) joblib lark platformdirs psutil pydantic python-flint pytest-xdist threadpoolctl
	$(DOWNLOAD) --no-deps "neuraloperator<3" opt-einsum "POT<0.9.7" tensorly tensorly-torch

# TORCH picks a build, as in: make demo TORCH="torch --index-url https://download.pytorch.org/whl/cpu"
TORCH ?= torch==2.13.0

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
