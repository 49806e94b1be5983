# Each target sets up what it needs in .venv. Choose another Python with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench bench-scripts schema generated engines soak superset

demo: .venv/.runtime
	@$(BIN)/privsql demo

test: .venv/.dev
	$(BIN)/python -m pytest -n auto $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-scripts: .venv/.dev
	@for name in samplers views proxy large_csv temporal matrices perturb; do echo "== $$name"; $(BIN)/python -m benchmarks.$$name || exit; done

# After a change to the policy's model.
schema: .venv/.runtime
	$(BIN)/privsql schema > policies/policy.schema.json

# Ten thousand random queries against plain DuckDB and on neighbouring tables: about 40 minutes.
generated: .venv/.dev
	$(BIN)/python -m tests.generated $(ARGS)

# The convergence, sensitivity and cannot-fail suites, whole, on a real PostgreSQL and a real Spark.
engines: .venv/.dev
	PRIVSQL_ENGINES=all $(BIN)/python -m pytest -n 2 tests/engines/remote $(ARGS)

# Fifty clients against the proxy for a minute.
soak: .venv/.dev
	PRIVSQL_SOAK_SECONDS=60 $(BIN)/python -m pytest -s tests/proxy/test_soak.py

# A real dashboard through the proxy. It needs Chromium, and rewrites the screenshot in docs/.
superset: .venv/.dev .venv/.superset
	$(BIN)/python -m tests.proxy.superset.dashboard .venv/superset/bin docs/superset.png

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("privsql needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	@echo "Installing privsql in .venv; this takes a minute the first time."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	@echo "Installing privsql and its test tools in .venv; this takes a minute the first time."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.runtime

.venv/.bench: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[bench]'
	@touch $@ .venv/.runtime

.venv/.superset: tests/proxy/superset/requirements.txt | $(BIN)/pip
	@echo "Installing Superset in .venv/superset; this takes a few minutes the first time."
	$(PYTHON) -m venv .venv/superset
	.venv/superset/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	$(BIN)/python -m pip install --quiet --disable-pip-version-check playwright
	@touch $@
