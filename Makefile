PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: benchmarks body install demo test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,radiomics]"
	touch $@

demo: install
	$(BIN)/rtfed simulate kbp --out out/demo

body: install
	OMP_NUM_THREADS=1 $(BIN)/python -m rtfed.nets.pretraining

benchmarks: install
	bash simulations/benchmarks/all.sh $(ONLY)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
