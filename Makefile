PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test test-bounds lint docs bench

run: .venv/server-installed
	$(BIN)/opserve $(ARGS)

test: .venv/tools-installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# In a cache of its own, since a kernel that is compiled another way replaces the one before it.
test-bounds: .venv/tools-installed
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.venv/checked-kernels $(BIN)/pytest --numprocesses 2 \
		tests/schemas tests/ops/test_kernels.py tests/ops/test_tables.py tests/ops/test_map_values.py \
		tests/opserve/test_long_columns.py $(ARGS)

lint: .venv/tools-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/server-installed
	$(BIN)/python docs/generate.py

bench: .venv/tools-installed
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/server-installed: pyproject.toml client/pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable . --editable './client[files]'
	touch $@

.venv/tools-installed: .venv/server-installed
	$(INSTALL) --editable '.[dev]'
	touch $@
