# `make demo` and `make test` set up all that they need, MPI included, in .venv.

PYTHON ?= python3
VENV ?= .venv
MPI ?= mpich
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint benchmarks

demo: $(VENV)/ready
	mkdir -p build
	$(BIN)/python -m synchro.apps.tsp.generate 120 build/demo.tsp
	$(BIN)/synchro solve tsp build/demo.tsp -n 2

test: $(VENV)/ready
	$(BIN)/python -m pytest -n 4 $(TESTS)

# mypy and import-linter do not follow the mapping in setup.py, so they check a copy that is laid out as installed.
lint: $(VENV)/ready
	$(BIN)/python -m pip install --quiet -e '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typing && mkdir -p build/typing
	cp -R synchro build/typing && cp -R apps predicates build/typing/synchro
	cd build/typing && $(BIN)/mypy --config-file ../../pyproject.toml -p synchro
	cd build/typing && $(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml

benchmarks: $(VENV)/ready
	$(BIN)/python -m pip install --quiet -e '.[benchmarks]'
	$(PYTHON) -m venv build/saga && build/saga/bin/pip install --quiet anrg-saga
	SAGA_PYTHON=$(abspath build/saga/bin/python) $(BIN)/python benchmarks/run.py $(NAMES)

$(VENV)/ready: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(MPI) -e '.[test]'
	touch $@
