VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

# The oldest Kubeflow Pipelines backend that must accept pipelines/pipeline.yaml. A test reads its schema.
OLDEST_KFP := 2.15.0

.PHONY: install demo test lint docs pipelines bench constraints

install: .venv/installed

demo: install
	$(BIN)/seqrank demo

test: install .venv/oldest-kfp
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m seqrank.core.config.reference > docs/config.md

# Rewrites the two files that follow from components/steps.py.
pipelines: install
	$(BIN)/python -m seqrank.pipelines.dvc_stages > .venv/dvc.yaml && mv .venv/dvc.yaml dvc.yaml
	$(BIN)/seqrank kfp compile --config /dev/null --out pipelines/pipeline.yaml

# TASKS is an optional folder of real tasks. With CHECK=1 a missed target is a failure.
bench: install
	$(BIN)/python -m benchmarks $(TASKS) $(if $(CHECK),--check)

# Moves to the latest releases that resolve together.
constraints: install
	$(BIN)/uv pip compile --quiet --extra dev --no-annotate --no-header pyproject.toml > .venv/constraints
	{ head -1 constraints.txt; cat .venv/constraints; } > .venv/headed && mv .venv/headed constraints.txt

# An environment of another Python is replaced. uv installs several times as fast as pip.
.venv/installed: .python-version pyproject.toml constraints.txt
	@$(BIN)/python -V 2>/dev/null | grep -qF 'Python $(VERSION).' || { \
		$(PYTHON) -V 2>/dev/null | grep -qF 'Python $(VERSION).' || { \
			echo "seqrank needs Python $(VERSION): install it, with venv, as python$(VERSION) on PATH, or name it with PYTHON=." >&2; \
			exit 1; }; \
		$(PYTHON) -m venv --clear .venv; }
	$(BIN)/pip install --quiet --upgrade uv
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/oldest-kfp: | .venv/installed
	$(INSTALL) --no-deps --target $@ kfp-pipeline-spec==$(OLDEST_KFP) kfp-kubernetes==$(OLDEST_KFP)
