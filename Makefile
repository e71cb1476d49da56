PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python scripts/uv-like-pip --quiet --constraint constraints.txt
INSTALLED := .venv/.installed
RUNNABLE := .venv/.runnable
BENCH_INSTALLED := .venv/.bench-installed
# Each worker takes one file at a time, in the order that tests/conftest.py gives them.
BY_FILE := --dist loadfile --no-loadscope-reorder

# Or each of the tests' many processes would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow release-check test-lowest fault-run outage-run lint format
.PHONY: bench bench-regret bench-money bench-campaigns bench-learning loadtest install constraints

demo: $(RUNNABLE)
	$(BIN)/adbandit demo

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile

# One worker more than a small machine has cores, since many of these tests wait for a server.
test-slow: $(INSTALLED)
	$(BIN)/pytest -m 'slow and not release' -n 3 $(BY_FILE) --durations 20

release-check: export REQUIRE_SERVERS = 1
release-check: $(INSTALLED)
	scripts/servers start
	$(BIN)/pytest -m release -n 2 $(BY_FILE) --durations 10
	PYTHON=$(PYTHON) scripts/check-lowest

test-lowest:
	PYTHON=$(PYTHON) scripts/check-lowest $(ARGS)

SEEDS ?= 0 1 2 3 4 5 6 7 8 9
PASSES ?= 1
fault-run: $(INSTALLED)
	scripts/servers start
	FAULT_SEEDS="$(SEEDS)" FAULT_PASSES=$(PASSES) $(BIN)/pytest -m release -s tests/faults/cluster

outage-run: $(INSTALLED)
	scripts/servers start
	OUTAGE_SECONDS=900 $(BIN)/pytest -m release -n 4 -rP tests/faults/test_outage.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/python scripts/write-settings > .venv/reference.md && mv .venv/reference.md docs/reference.md

bench: $(BENCH_INSTALLED)
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-regret: $(BENCH_INSTALLED)
	$(BIN)/python -m benchmarks.regret $(ARGS)

bench-money: $(BENCH_INSTALLED)
	$(BIN)/python -m benchmarks.money $(ARGS)

bench-campaigns: $(INSTALLED)
	$(BIN)/python -m benchmarks.campaigns $(ARGS)

bench-learning: $(BENCH_INSTALLED)
	$(BIN)/python -m benchmarks.learning $(ARGS)

loadtest: $(INSTALLED)
	$(BIN)/python -m loadtest $(ARGS)

install: $(INSTALLED)

# Records the versions now installed as the tested ones.
constraints: $(BENCH_INSTALLED)
	$(BIN)/python scripts/write-constraints > constraints.txt

$(BIN)/pip:
	@$(PYTHON) scripts/check-python
	$(PYTHON) -m venv .venv

# It downloads and unpacks side by side.
$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet uv

# No tools for development.
$(RUNNABLE): pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing into .venv; torch is large, so the first time takes a minute or so."
	$(INSTALL) --editable .
	@touch $@

# With bytecode, since the tests start many processes.
$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing into .venv; torch is large, so the first time takes a few minutes."
	$(INSTALL) --compile-bytecode --editable '.[dev]'
	@touch $@ $(RUNNABLE)

$(BENCH_INSTALLED): $(INSTALLED) | $(BIN)/uv
	$(INSTALL) --editable '.[dev,bench]'
	@touch $@
