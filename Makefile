# Every target builds .venv first if it has to.

PYTHON ?= python3
# Extra flags: `make lab LAB_FLAGS="--no-browser --port 8890"`, `make test PYTEST_FLAGS=-x`.
LAB_FLAGS ?=
PYTEST_FLAGS ?=
JOBS ?= 1

BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal $(PYTEST_FLAGS)
# loadscope keeps a notebook's cells in one kernel, in order.
NBVAL := $(BIN)/python -m pytest -n 2 --dist loadscope --nbval --nbval-current-env --nbval-sanitize-with notebooks/sanitize.cfg
NOTEBOOKS := $(wildcard notebooks/*.ipynb)
SLOW_NOTEBOOKS = $(shell grep -lE 'This notebook (needs a second environment|downloads)' $(NOTEBOOKS))
# JupyterLab refuses to start as root without this, and containers run as root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),--allow-root)

# As `activate` would: notebooks and backends start programs by name.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: lab install notebooks docs lint test test-slow test-full test-with test-gpu
.NOTPARALLEL:

lab: $(INSTALLED)
	$(BIN)/jupyter lab $(AS_ROOT) --ServerApp.root_dir=. $(LAB_FLAGS) notebooks/01_tour.ipynb

install: $(INSTALLED)

# Saves fresh outputs in the tutorials, or in one: `make notebooks NOTEBOOKS=notebooks/01_tour.ipynb`.
notebooks: $(INSTALLED)
	$(BIN)/python notebooks/refresh.py $(NOTEBOOKS)

# Writes the generated page of the manual.
docs: $(INSTALLED)
	$(BIN)/python docs/op_coverage.py

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

test: lint
	$(PYTEST)
	$(NBVAL) $(filter-out $(SLOW_NOTEBOOKS),$(NOTEBOOKS))

test-slow: $(INSTALLED)
	$(PYTEST) -m slow
	$(NBVAL) $(SLOW_NOTEBOOKS)

# The empty expression overrides the one in pyproject.toml, and so selects every tier.
test-full: lint
	$(PYTEST) -m ""
	$(NBVAL) $(NOTEBOOKS)

# The default tier on other releases, the newest unless named: `make test-with PYTHON=python3.12 WITH=torch==2.11.0`.
test-with:
	$(PYTHON) -m venv --clear .venv-with
	.venv-with/bin/python -m pip install -e ".[lab,onnx,xla,iree,dask,dev]" $(foreach each,$(WITH),"$(each)")
	PATH="$(CURDIR)/.venv-with/bin:$$PATH" python -m pytest -n 2 --dist worksteal $(PYTEST_FLAGS)

# In the Python that has CuPy and a CUDA build of torch, which .venv is not: `make test-gpu PARTS="aten benchmark" JOBS=8`.
test-gpu:
	$(PYTHON) tests/gpu/check.py --jobs $(JOBS) $(PARTS)

# The stamp is written last, so that an interrupted install is taken up again.
$(INSTALLED): pyproject.toml constraints.txt
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "irrun needs Python 3.11 or newer, and '$(PYTHON)' is $$($(PYTHON) --version 2>/dev/null || echo missing)."; \
		echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; } >&2
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -c constraints.txt -e ".[lab,onnx,xla,iree,dask,dev]"
	touch $@
