PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
LOWEST ?= .venv-lowest
# In their own order: by their numbers of tests, the files of one long test would come last, and leave a core idle.
PYTEST_OPTIONS ?= --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: backbone benchmarks body policy install demo test test-lowest lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,radiomics]"
	touch $@

demo: install
	$(BIN)/rtfed simulate kbp --sites 16 --honest-sites majority --out out/demo

backbone body: install
	OMP_NUM_THREADS=1 $(BIN)/python -m rtfed.voxel_dose.pretraining

policy: install
	OMP_NUM_THREADS=1 $(BIN)/python -m rtfed.tasks.planner_bot.pretraining

benchmarks: install
	bash simulations/benchmarks/all.sh $(ONLY)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(ONE_THREAD) $(BIN)/pytest $(PYTEST_OPTIONS)

# Each dependency at exactly its floor, so a floor that another package rules out fails here too. Flower brings uv.
test-lowest: install
	$(BIN)/uv venv --quiet --seed --allow-existing --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps --extra radiomics pyproject.toml >$(LOWEST)/floors.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/floors.txt --editable ".[test,radiomics]"
	$(ONE_THREAD) $(LOWEST)/bin/pytest $(PYTEST_OPTIONS)
