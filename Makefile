# Every target builds .venv first if it has to.

PYTHON ?= python3
# Extra flags: `make lab LAB_FLAGS="--no-browser --port 8890"`, `make test PYTEST_FLAGS=-x`.
LAB_FLAGS ?=
PYTEST_FLAGS ?=

BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal $(PYTEST_FLAGS)
NBVAL := $(BIN)/python -m pytest --nbval --nbval-current-env --nbval-sanitize-with notebooks/sanitize.cfg
# JupyterLab refuses to start as root without this, and containers run as root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),--allow-root)

# As `activate` would: notebooks and backends start programs by name.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: lab install lint test test-slow test-full test-gpu
.NOTPARALLEL:

lab: $(INSTALLED)
	$(BIN)/jupyter lab $(AS_ROOT) --ServerApp.root_dir=. $(LAB_FLAGS) notebooks/01_tour.ipynb

install: $(INSTALLED)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test: lint
	$(PYTEST)
	$(NBVAL) notebooks/01_tour.ipynb notebooks/03_ir_text.ipynb

test-slow: $(INSTALLED)
	$(PYTEST) -m slow
	$(NBVAL) notebooks/02_runtime_failure.ipynb

# The empty expression overrides the one in pyproject.toml, and so selects every tier.
test-full: lint
	$(PYTEST) -m ""
	$(NBVAL) notebooks/*.ipynb

# In the Python that has CuPy and a CUDA build of torch, which .venv is not: `make test-gpu PARTS="kernels benchmark"`.
test-gpu:
	$(PYTHON) tests/gpu/check.py $(PARTS)

# The stamp is written last, so that an interrupted install is taken up again.
$(INSTALLED): pyproject.toml constraints.txt
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "irrun needs Python 3.11 or newer, and '$(PYTHON)' is $$($(PYTHON) --version 2>/dev/null || echo missing)."; \
		echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; } >&2
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -c constraints.txt -e ".[lab,onnx,xla,iree,dask,dev]"
	touch $@
