# `make demo` and `make test` each set up what they need, in $(VENV).
VENV ?= .venv
PYTHON ?= $(shell for python in python3 python3.11 python3.12 python3.13; do \
	$$python -c 'import sys; assert (3, 11) <= sys.version_info < (3, 14)' 2>/dev/null && echo $$python && break; done)
PYTEST_FLAGS ?= -n 2 --dist worksteal
BIN := $(VENV)/bin
DEMO := runs/demo-$(shell date +%Y-%m-%d_%H-%M-%S)

# The MPI that mpi4py loads and the mpiexec that starts it must be the same one.
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: help demo test
help:
	@echo "make demo   measure this machine with real MPI, train both networks, check a prediction"
	@echo "make test   lint, type-check and test"

demo: $(VENV)/.installed
	"$(BIN)/python" bench/demo.py measure $(DEMO)
	"$(BIN)/python" train.py model=comm data.path=$(DEMO)/measured.csv out=$(DEMO)/comm
	"$(BIN)/python" train.py model=comp data.path=$(DEMO)/measured.csv out=$(DEMO)/comp
	"$(BIN)/python" evaluate.py run=$(DEMO)
	@"$(BIN)/python" bench/demo.py compare $(DEMO)
	@echo "To go on: source $(BIN)/activate, then mlperf-predict --help"

test: $(VENV)/.installed-dev
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 "$(BIN)/pytest" $(PYTEST_FLAGS)

$(BIN)/pip:
	$(or $(PYTHON),$(error Python 3.11, 3.12 or 3.13 is needed; name it with PYTHON=...)) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	"$(BIN)/pip" install --constraint constraints.txt --editable ".[mpi]"
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	"$(BIN)/pip" install --constraint constraints.txt --editable ".[mpi,bench,dev]"
	@touch $(VENV)/.installed $@
