PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UPSTREAM := .venv-upstream

.PHONY: demo test lint bench

demo: $(VENV)/installed
	$(BIN)/organic-fast demo --out demo --overwrite

test: $(VENV)/installed
	$(BIN)/pytest

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make bench DATA=file.fits times a real observation in place of a simulated one.
bench: $(VENV)/installed $(UPSTREAM)/installed
	$(BIN)/python benchmarks/speed.py --upstream $(UPSTREAM)/bin/python $(if $(DATA),--data "$(DATA)")

$(VENV)/installed: pyproject.toml setup.py $(wildcard csrc/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(TORCH) --editable ".[dev]"
	touch $@

$(UPSTREAM)/installed: benchmarks/upstream-requirements.txt
	$(PYTHON) -m venv $(UPSTREAM)
	$(UPSTREAM)/bin/pip install -r $<
	$(UPSTREAM)/bin/pip install --no-deps organicoi==0.0.29 readoifits
	touch $@
