PYTHON ?= python3
LOCK := constraints.txt
VENV := .venv
BIN := $(VENV)/bin
UPSTREAM := .venv-upstream
VIRGIL := .venv-virgil

# The oldest torch that pyproject.toml allows, the one in the lock, and the newest that has been tested.
OLDEST := 2.11.0
LOCKED := 2.13.0
NEWEST := 2.14.1
ENDS ?= .venv-torch-$(OLDEST)/bin/python .venv-torch-$(NEWEST)/bin/python
PYTEST := -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal
PARITY := tests/backends/cpu tests/ops/test_cpu.py tests/training/test_fused.py tests/backends/test_measurement_model.py
PARITY += tests/engine/test_auto_derivatives.py -k "not triton and not reference"

.PHONY: demo test test-ends test-clang test-arm wheel lint lock bench suite

demo: $(VENV)/installed
	$(BIN)/organic-fast demo --out demo --overwrite

test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) $(ARGS)

# Both ends use the C++ modules that are built in the source tree.
test-ends: $(ENDS)
	for python in $(ENDS); do OMP_NUM_THREADS=1 PYTHONPATH="$(CURDIR)" $$python $(PYTEST) $(ARGS) || exit; done

test-clang: $(VENV)/installed
	PYTHON=$(BIN)/python tools/test-clang $(PARITY)

test-arm: $(VENV)/installed
	PYTHON=$(BIN)/python CXX=aarch64-linux-gnu-g++ tools/test-arm $(PARITY)
	PYTHON=$(BIN)/python CXX="clang++ --target=aarch64-linux-gnu" tools/test-arm $(PARITY)

wheel: $(VENV)/installed
	PYTHON=$(BIN)/python tools/wheel

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs uv. It keeps the versions that still fit pyproject.toml; make lock ARGS=--upgrade moves them all on.
lock:
	echo torch==$(LOCKED) | uv pip compile pyproject.toml --extra dev --constraints - --universal --no-config \
		--no-annotate --custom-compile-command "make lock" --python-version 3.11 --quiet --output-file $(LOCK) $(ARGS)

# make bench DATA=file.fits times a real observation in place of a simulated one.
bench: $(VENV)/installed $(UPSTREAM)/installed
	$(BIN)/python benchmarks/speed.py --upstream $(UPSTREAM)/bin/python $(if $(DATA),--data "$(DATA)")

# make suite ARGS="--cases my_folder" passes options on.
suite: $(VENV)/installed $(VIRGIL)/installed
	$(BIN)/python benchmarks/suite.py run --tv --virgil $(VIRGIL)/bin/python $(ARGS)

$(VENV)/installed: pyproject.toml setup.py $(LOCK) $(wildcard csrc/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint $(LOCK) pybind11 setuptools
	$(BIN)/pip install --constraint $(LOCK) --no-build-isolation --editable ".[dev]"
	touch $@

# Each torch chooses its own Triton, CUDA and setuptools. All else is as locked.
.venv-torch-%/bin/python: | $(VENV)/installed
	$(PYTHON) -m venv .venv-torch-$*
	grep -vE '^(torch|triton|setuptools|nvidia-|cuda-)' $(LOCK) >.venv-torch-$*/others.txt
	$@ -m pip install torch==$* --requirement .venv-torch-$*/others.txt || { rm $@; exit 1; }

$(UPSTREAM)/installed: benchmarks/upstream-requirements.txt
	$(PYTHON) -m venv $(UPSTREAM)
	$(UPSTREAM)/bin/pip install -r $<
	$(UPSTREAM)/bin/pip install --no-deps organicoi==0.0.29 readoifits
	touch $@

$(VIRGIL)/installed:
	$(PYTHON) -m venv $(VIRGIL)
	$(VIRGIL)/bin/pip install virgil-astro==0.4.1
	touch $@
