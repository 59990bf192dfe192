PYTHON ?= python3
BIN := "$(CURDIR)"/.venv/bin
FOLDERS := bench engine infra ingest query_gateway schemas sessions
NESTED := .cache/nested
# In the order of their names, the long files start early.
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder --ignore tests/release

.PHONY: install demo test test-all check-release chaos lint

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "headstart needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[demo,quantize,test]'
	touch $@

demo: install
	$(BIN)/headstart demo

test: lint
	$(PYTEST) --numprocesses 3 -m 'not slow'

# These spend much of their time waiting for other processes, so more run at once.
test-all: test
	$(PYTEST) --numprocesses 4 -m slow

# Slow: it installs the wheel into a new environment, and runs the demo and the docs' commands on the real model.
check-release: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/release

chaos: install
	$(BIN)/python -m tests.chaos $(CHAOS)

# mypy and import-linter need the folders nested as they are once installed.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf $(NESTED)/headstart && mkdir -p $(NESTED)/headstart
	@ln -s $(addprefix "$(CURDIR)"/,$(FOLDERS)) "$(CURDIR)"/headstart/* $(NESTED)/headstart/
	cd $(NESTED) && $(BIN)/mypy --config-file ../../pyproject.toml -p headstart
	cd $(NESTED) && $(BIN)/lint-imports ../../pyproject.toml --no-cache --no-logo
