PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# pip compiles on one core, for minutes. `compileall` uses them all.
PIP_INSTALL := $(BIN)/python -m pip install --quiet --no-compile
# CI sets this to uv, which is quicker but does not read pip's settings.
BULK_INSTALL := $(PIP_INSTALL)
EXAMPLES := $(notdir $(wildcard examples/*.yaml))

.PHONY: install demo test test-e2e test-slow test-live lint examples check-examples pins

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "tpuline needs Python 3.11 or newer. Name one: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv
	@echo "Installing TensorFlow and the rest (about 4.5 GB). This takes a few minutes, once."
	grep -v '^libtpu=' requirements.txt | $(BULK_INSTALL) --requirement /dev/stdin
	grep '^libtpu=' requirements.txt | $(PIP_INSTALL) --requirement /dev/stdin \
		|| echo "libtpu could not be installed. Without it, plan only estimates memory and JAX uses no TPU."
	$(PIP_INSTALL) --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -qq -j 0 -x '/tests?/' .venv/lib >/dev/null 2>&1 || true
	@touch $@

demo: install
	$(BIN)/tpuline demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-e2e: install
	$(BIN)/pytest -m e2e --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow: install
	$(BIN)/pytest -m slow

test-live: install
	$(BIN)/pytest -m live --capture=no

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

check-examples: CHECK := --check
examples check-examples: install
	@for name in $(EXAMPLES); do \
		$(BIN)/tpuline compile examples/$$name -o examples/compiled/$$name $(CHECK) || exit; \
	done

# Resolves every dependency afresh. Run it with Python 3.11, so that the pins suit all versions.
pins:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/python -m pip install --quiet '.[beam,bigtable,dev,export,tpu]'
	build/pins/bin/python -m pip freeze --all --exclude pip --exclude tpuline \
		| sed 's/^libtpu==.*/&; sys_platform == "linux" and platform_machine == "x86_64"/' > requirements.txt
