PYTHON ?= python3
# An index with a CPU build of torch, which simulated CUDA tensors need: see docs/development.md.
TORCH_INDEX ?=
# The versions of the packages that the tests use. Leave it empty to take the newest.
CONSTRAINTS ?= constraints.txt
# A wheel to test, in place of an editable install.
WHEEL ?=
PYTEST_ARGS ?= -n auto --maxprocesses 4
# Where gpu-report writes, and what it runs.
FOLDER ?= gpu-report/$(shell date +%Y%m%d-%H%M%S)
STAGES ?= check kernels sweep family tests

BIN := .venv/bin
CSRC := cuinv/backends/cpu/csrc
BUILD_INPUTS := pyproject.toml $(shell find $(CSRC) ! -name '.*')
PACKAGED := $(BUILD_INPUTS) $(shell find cuinv cuda_src -name '*.py' -o -name '*.cu*' -o -name '*.csv')
TORCH_OPTION := $(if $(TORCH_INDEX),--extra-index-url $(TORCH_INDEX))
# As a URL, because pip splits these variables at spaces.
PINS := $(if $(CONSTRAINTS),$(shell $(PYTHON) -c \
	'import pathlib; print(pathlib.Path("$(CONSTRAINTS)").resolve().as_uri())'))
PINNED := PIP_CONSTRAINT=$(PINS) PIP_BUILD_CONSTRAINT=$(PINS)
NATIVE_SOURCES := $(shell find cuda_src $(CSRC) tests -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh')

# The tests start many interpreters, each of which would compile torch's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-full test-variant docs figures modelled bench bench-check gpu-report dist
.PHONY: install-check constraints sanitize lint format

demo: .venv/.demo
	$(BIN)/python -m cuinv bench

test: .venv/.test
	$(BIN)/python -m pytest $(PYTEST_ARGS)

# Every dtype at every size on the GPU, where `test` rotates them.
test-full: .venv/.test
	CUINV_TEST_FULL=1 $(BIN)/python -m pytest $(PYTEST_ARGS)

test-variant: .venv/.test
	CUINV_TEST_VARIANT=1 $(BIN)/python -m pytest $(PYTEST_ARGS) -m 'gpu or gpu_torch'

docs: .venv/.test
	$(BIN)/sphinx-build -W --keep-going -q docs build/docs

# Prints the tables of docs/performance.md, and redraws its map. It needs a quiet machine.
figures: .venv/.test
	OMP_NUM_THREADS=1 taskset -c 0 $(BIN)/python -m asv_benchmarks.figures docs/lead.png

# Rewrites the modelled times that `bench --full` prints. Run it when a CUDA kernel has changed.
modelled: .venv/.test
	$(BIN)/python -m asv_benchmarks.model.table

# Adds this commit's figures to .asv/results, and draws all of them in .asv/html.
bench: .venv/.test
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv run --python=same --set-commit-hash $$(git rev-parse HEAD)
	$(BIN)/asv publish

# Shows that the suite works. Nothing is judged by its times.
bench-check: .venv/.test
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv check --python=same
	$(BIN)/asv run --python=same --quick --show-stderr --bench "timeraw_import|uses.Training.*'(inv|svd)'"

# Needs no network: PYTHON must have the packages already. See docs/development.md.
gpu-report: build/report/.built
	tests/gpu_report.sh "$(PYTHON)" "$(FOLDER)" $(STAGES)

build/report/.built: $(BUILD_INPUTS)
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --upgrade \
		--target build/report .
	touch $@

dist: dist/.built

# The wheel is built from the sdist, which proves that the sdist is whole.
dist/.built: $(PACKAGED) | $(BIN)/pip
	$(PINNED) $(BIN)/pip install --quiet build
	rm -f dist/cuinv-*
	$(PINNED) $(BIN)/python -m build
	touch $@

install-check: .venv/.test dist
	$(PINNED) tests/install.sh $(BIN)/python $(ALSO)

# Pins the newest packages that pyproject.toml allows. Run the tests afterwards.
constraints:
	$(PYTHON) -m venv --clear build/newest
	build/newest/bin/pip install $(TORCH_OPTION) '.[test]' scikit-build-core nanobind \
		--config-settings wheel.cmake=false
	(echo '# Written by `make constraints`, for Linux and Python 3.11.'; \
		build/newest/bin/pip list --format freeze --exclude cuinv --exclude pip \
		| sed 's/+cpu$$//') > constraints.txt

# Builds the C++ twice more, and works it under each sanitizer. It needs GCC, on Linux.
sanitize: .venv/.test
	$(BIN)/pip install --quiet cmake ninja nanobind
	$(MAKE) sanitize-address,undefined RUNTIME=asan
	$(MAKE) sanitize-thread RUNTIME=tsan

# Python leaks by design, and ThreadSanitizer cannot follow every randomised layout of memory.
sanitize-%:
	PATH=$(abspath $(BIN)):$$PATH; cmake -S $(CSRC) -B build/$(RUNTIME) -G Ninja -DCUINV_SANITIZE=$* \
		-DPython_EXECUTABLE=$(abspath $(BIN))/python -Dnanobind_DIR=$$(python -m nanobind --cmake_dir) \
		&& cmake --build build/$(RUNTIME)
	ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1 OPENBLAS_NUM_THREADS=1 setarch -R env \
		LD_PRELOAD="$$(g++ -print-file-name=lib$(RUNTIME).so) $$(g++ -print-file-name=libstdc++.so)" \
		PYTHONPATH=tests $(BIN)/python -m sanitize build/$(RUNTIME)/_kernels*.so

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

.venv/.demo: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "Compiling the CPU kernels, which takes up to four minutes on two cores."
	$(BIN)/pip install --verbose --editable .
	touch $@

.venv/.test: $(BUILD_INPUTS) | $(BIN)/pip
	$(PINNED) $(BIN)/pip install --no-compile $(TORCH_OPTION) \
		$(if $(WHEEL),'$(WHEEL)[test]',--editable '.[test]')
	touch $@ .venv/.demo
