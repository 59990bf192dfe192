PYTHON ?= python3
BIN := "$(CURDIR)"/.venv/bin
FOLDERS := bench engine infra ingest query_gateway schemas sessions
NESTED := .cache/nested
# In the order of their names, the long files start early.
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder --ignore tests/release

.PHONY: install demo calibration test test-all check-release chaos lint

install: .venv/installed

.venv/installed: EXTRAS := demo,quantize,test
# Compiling every module of torch's would take longer than the demo.
.venv/demo-installed: FLAGS := --no-compile
.venv/demo-installed: EXTRAS := demo

.venv/installed .venv/demo-installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "headstart needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install $(FLAGS) --editable '.[$(EXTRAS)]'
	touch $@ .venv/demo-installed

demo: .venv/demo-installed
	$(BIN)/headstart demo

# Remakes the calibration that ships, on the S&P 500 and the NASDAQ up to 2014.
calibration: .venv/demo-installed
	rm -rf .cache/calibration
	$(BIN)/python -m headstart.local.index_history | CUDA_VISIBLE_DEVICES= \
		$(BIN)/headstart calibrate - --risk 0.05 --precision float32 --data-dir .cache/calibration
	cp .cache/calibration/calibrations/*.json headstart/lessons/stored/shipped.json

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
