PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

# A strict editable install links each source file, so it is redone when a file is added or removed.
SOURCES := $(sort $(shell find src components feature_repo models pipelines serving -type f \
	-not -path '*/__pycache__/*' -not -path '*.egg-info/*'))
LINKED := .venv/linked-$(firstword $(shell echo $(SOURCES) | cksum))

.PHONY: install demo test lint docs bench

install: $(LINKED)

demo: install
	$(BIN)/seqrank demo

test: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m seqrank.core.config.reference > docs/config.md

# TASKS is an optional folder of real tasks. With CHECK=1 a missed target is a failure.
bench: install
	$(BIN)/python -m benchmarks $(TASKS) $(if $(CHECK),--check)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]' --config-settings editable_mode=strict
	rm -f .venv/linked-*
	touch $@ $(LINKED)

$(LINKED): | .venv/installed
	test -e $@ || $(BIN)/pip install --quiet --no-deps -e . --config-settings editable_mode=strict
	rm -f .venv/linked-*
	touch $@
