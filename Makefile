PYTHON ?= python3
BIN := .venv/bin
# Python compiles modules as they are first imported, which is far quicker than pip compiling them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint lint-js site

demo: .venv/installed
	$(BIN)/dbn train digits --out runs/digits --overwrite

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -rfEs -n auto --maxprocesses 4 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lint-js:
	npm install --silent --no-package-lock
	npx eslint dbn

site: .venv/installed
	$(BIN)/mkdocs build

# torch comes first, so that the pinned version is the one that everything else finds.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile torch==2.13.0
	$(BIN)/pip install -q --no-compile -e '.[dev]'
	touch $@
