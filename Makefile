PYTHON ?= python3
BIN := .venv/bin
# Nothing is compiled at install, so imports must cache, or each process would take 10 s longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install run test quick-tests test-all lint docs bench bench-gpu

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[all]"
	touch $@

run: install
	$(BIN)/torchrl-options train algo=balanced_options env=FourRooms --report

docs: install
	$(BIN)/sphinx-build --fail-on-warning --quiet docs site

bench: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[peers]"
	$(BIN)/python -m benchmarks.speed

bench-gpu: install
	$(BIN)/pytest -m cuda
	$(BIN)/python -m benchmarks.speed --gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Each worker has one core, on which spare OpenMP threads would only spin.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

test: lint quick-tests

quick-tests: install
	$(PYTEST) -m "not slow"

test-all: lint
	$(PYTEST)
