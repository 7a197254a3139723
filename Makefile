PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install --quiet --config-settings editable_mode=strict --editable
# A strict editable install links each file, so it is redone when a folder gains or loses one.
FOLDERS = $(shell find api common graphs nodes state tools -type d -not -name __pycache__)

.PHONY: demo test lint kills benchmarks real-model

demo: $(VENV)/installed
	$(BIN)/toolweave demo

test: $(VENV)/installed-test
	$(BIN)/pytest -n 3 --dist worksteal -ra $(ARGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p toolweave
	$(BIN)/lint-imports

kills: $(VENV)/installed-test
	$(BIN)/python benchmarks/kills.py $(ARGS)

benchmarks: $(VENV)/installed-benchmarks
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/engine.py

real-model: $(VENV)/installed-test
	$(BIN)/python tests/real_model/run.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(FOLDERS) | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/installed-%: pyproject.toml $(FOLDERS) | $(BIN)/pip
	$(INSTALL) ".[$*]"
	@touch $@
