PYTHON ?= python3
# Tests mostly wait for other processes, so more of them than there are cores can run at once.
JOBS ?= 6
BIN := .venv/bin

.PHONY: setup demo test test-all lint chaos bench

setup: .venv/.installed
	@etc/need redis-server

.venv/.installed: setup.py
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || etc/need python3-venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]' --config-settings editable_mode=compat
	touch $@

demo: setup
	$(BIN)/python etc/example/demo.py

test: setup
	$(BIN)/python -m twisted.trial --jobs $(JOBS) $(or $(TESTS),tests)

test-all:
	TEST_ALL=1 $(MAKE) test

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy resque_pool
	$(BIN)/lint-imports --no-cache

chaos: setup
	$(BIN)/python -m tests.chaos --jobs 100000 --faults 1000 $(ARGS)

bench: setup
	benchmarks/install
	benchmarks/.env/bin/python -m benchmarks $(ARGS)
