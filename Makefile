PYTHON ?= python3
# An index with a CPU build of torch, which simulated CUDA tensors need: see docs/development.md.
TORCH_INDEX ?=
PYTEST_ARGS ?= -n auto --maxprocesses 4

BIN := .venv/bin
CSRC := cuinv/backends/cpu/csrc
BUILD_INPUTS := pyproject.toml $(wildcard $(CSRC)/*)
NATIVE_SOURCES := $(shell find cuda_src $(CSRC) tests -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test test-full lint format

demo: .venv/.demo
	$(BIN)/python -m cuinv bench

test: .venv/.test
	$(BIN)/python -m pytest $(PYTEST_ARGS)

# Every dtype at every size on the GPU, where `test` rotates them.
test-full: .venv/.test
	CUINV_TEST_FULL=1 $(BIN)/python -m pytest $(PYTEST_ARGS)

lint: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run -Werror $(NATIVE_SOURCES)

format: .venv/.test
	$(BIN)/ruff check --fix --select I
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Editable, because inside the checkout the source folder would shadow a regular install.
.venv/.demo: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/.test: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install $(if $(TORCH_INDEX),--extra-index-url $(TORCH_INDEX)) --editable '.[test]'
	touch $@ .venv/.demo
