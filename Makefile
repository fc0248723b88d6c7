PYTHON ?= python3
BIN := .venv/bin
# Without bytecode, each of the many commands that tests start would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo run test test-sqlite test-postgresql test-realnode test-browser test-programs lint lock

demo: .venv/installed
	@exec $(BIN)/certdash demo $(ARGS)

run: .venv/installed
	@exec $(BIN)/certdash serve $(ARGS)

# Side by side, since many tests spend their time waiting for a rollout or a lease.
test:
	$(MAKE) --no-print-directory -j 4 lint test-sqlite test-postgresql test-realnode

# It gives way to the other runs, which cannot spread out, and has both cores when they end.
test-sqlite: test-programs test-browser
	nice -n 4 $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder --ignore tests/realnode $(ARGS)

# These two hold their output back until they end, so as not to mix with the other runs'.
test-postgresql: test-programs
	CERTDASH_TEST_DATABASE=postgresql $(BIN)/pytest -m database -p no:cacheprovider \
		--ignore tests/realnode \
		> .venv/postgresql.log 2>&1; status=$$?; cat .venv/postgresql.log; exit $$status

test-realnode: test-programs
	$(BIN)/python -m tests.realnode \
		> .venv/realnode.log 2>&1; status=$$?; cat .venv/realnode.log; exit $$status

test-browser: .venv/installed-dev
	sh tests/install_browser.sh $(BIN)/python

test-programs: .venv/installed-dev
	$(BIN)/python -m certdash.runtime.processes.programs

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

# Few of the installed modules are ever imported, and Python compiles those as it goes.
.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint requirements.lock --editable '.[dev,vault,azure]'
	@touch $@ .venv/installed
