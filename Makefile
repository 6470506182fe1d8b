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
	$(BIN)/python -m pytest $(TESTS)

# mypy does not follow the mapping in setup.py, so it checks a copy that is laid out as installed.
lint: $(VENV)/ready
	$(BIN)/python -m pip install --quiet -e '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typing && mkdir -p build/typing
	cp -R synchro build/typing && cp -R apps predicates build/typing/synchro
	cd build/typing && $(BIN)/mypy --config-file ../../pyproject.toml -p synchro

benchmarks: $(VENV)/ready
	for name in runtime core search balance solvers; do $(BIN)/python benchmarks/$$name.py || exit; done

$(VENV)/ready: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(MPI) -e '.[test]'
	touch $@
