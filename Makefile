PYTHON ?= python3
BIN := .venv/bin
# The extra that matches the driver, such as [cu13], or nothing where there is none.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\(1[23]\).*/[cu\1]/p')

.PHONY: test demo lint docs bench examples notebooks

test: .venv/test.installed
	$(BIN)/pytest -q -n auto --maxprocesses 8

demo: .venv/gpuload.installed
	$(BIN)/gpuload demo

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks.loaders
	$(BIN)/python -m benchmarks.overheads
	$(BIN)/python -m benchmarks.planning
	$(BIN)/python -m benchmarks.samplers
	$(BIN)/python -m benchmarks.caches
	$(BIN)/python -m benchmarks.files
	$(BIN)/python -m benchmarks.ids
	$(BIN)/python -m benchmarks.next_item
	$(BIN)/python -m benchmarks.remote
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m benchmarks.tokenizing
	$(BIN)/python -m benchmarks.ranks

examples: .venv/test.installed .venv/examples.installed
	ci/examples.sh

# Stores new outputs in the notebooks. They hold timings, so use a quiet machine.
notebooks: .venv/test.installed .venv/examples.installed
	$(BIN)/jupyter-execute --inplace notebooks/*.ipynb

.venv/gpuload.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q 'pip>=25.1'
	$(BIN)/pip install -q -e '.$(CUDA)'
	touch $@

.venv/%.installed: .venv/gpuload.installed
	$(BIN)/pip install -q -e '.$(CUDA)' --group $*
	touch $@
