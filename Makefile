# Each target first sets up what it needs: .venv, Redis if there is none on PATH, and for the tests, Chromium.

BIN := .venv/bin
INSTALLED := .venv/.installed
REFEREE := benchmarks/referee/race.py
TEST_PROCESSES ?= 3
CASES ?= orbit one-worker eight-workers anthropic cached output-bound request-bound azure byte-metered production \
	overstated unstated per-model silent faults two-accounts one-account three-accounts own-agent killed \
	sliding stale-headers noisy-headers late-output mistral per-second concurrency real-time large

export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/redis/bin:$(CURDIR)/.tools/compose/bin

.PHONY: help setup programs demo lint test test-slow test-live race bench

help:
	@echo "make demo       run the Orbit suite against a stand-in provider, with no key"
	@echo "make test       lint, check types and imports, and run the tests"
	@echo "make test-slow  run the tests that take long: killed processes, outages, other frameworks"
	@echo "make test-live  run a small suite against a real model, served on this machine"
	@echo "make race       run the timed races; CASES=\"orbit azure\" picks some"
	@echo "make bench      run the benchmarks"

$(INSTALLED): pyproject.toml
	@scripts/make-venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[dev]'
	@touch $@

setup: $(INSTALLED)
	@scripts/get-redis

demo: setup
	$(BIN)/tokenfloor demo

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

programs: setup
	@scripts/get-chromium
	@scripts/get-prometheus
	@scripts/get-compose

test: programs lint
	$(BIN)/pytest -q -n $(TEST_PROCESSES) --dist loadfile --no-loadscope-reorder -m 'not live and not slow'

test-slow: programs
	@scripts/get-frameworks
	$(BIN)/pytest -q -n $(TEST_PROCESSES) -m slow

test-live: setup
	@scripts/get-live-model
	scripts/with-live-model $(BIN)/pytest -m live tests/live

race: setup
	$(BIN)/python $(REFEREE) $(CASES)

bench: setup
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/proxy.py
