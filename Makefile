PYTHON ?= python3
BIN := .venv/bin
# Run a second time, since these lean on locks, upserts and triggers.
ON_POSTGRESQL := tests/inventory/test_store.py tests/accounts/test_audit.py

.PHONY: demo run test lint lock

demo: .venv/installed
	@exec $(BIN)/certdash demo $(ARGS)

run: .venv/installed
	@exec $(BIN)/certdash serve $(ARGS)

test: lint
	sh tests/install_browser.sh $(BIN)/python
	$(BIN)/python -m certdash.runtime.programs
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)
	CERTDASH_TEST_DATABASE=postgresql $(BIN)/pytest $(ON_POSTGRESQL)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements.lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "certdash needs Python 3.11 or later; name one with make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[vault,azure]'
	@touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev,vault,azure]'
	@touch $@ .venv/installed
