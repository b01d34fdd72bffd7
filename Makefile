# Every target does its own set-up, in .venv. It needs Python 3.11 or later.
PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n $(WORKERS) --dist loadgroup
INSTALL := $(BIN)/python -m pip install -qq --disable-pip-version-check --constraint constraints.txt --editable

# Without cached bytecode, every service that starts would compile its source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo run images test test-real test-nats lint bench docs constraints

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-12s %s\n", $$1, $$2 }'

demo: .venv/.runtime ## Run the stack on a simulated site
	@exec $(BIN)/gputally run --demo $(ARGS)

run: .venv/.runtime ## Run it on real sources: make run ARGS="--kubeconfig FILE --collector HOST"
	@exec $(BIN)/gputally run $(ARGS)

images: ## Build the container image, with stand-ins for base images that cannot be pulled
	@deploy/images/build

test: .venv/.dev ## The tests that need only nats-server
	$(PYTEST) -m "not real" $(ARGS)

test-real: .venv/.dev ## The tests against a real control plane, pool, browser and Prometheus
	$(PYTEST) -m real $(ARGS)

test-nats: .venv/.dev ## Those of `make test` that use NATS, again on the release line that compose pins
	LAB_NATS=sid $(PYTEST) -m "nats and not real" $(ARGS)

lint: .venv/.dev ## ruff, mypy --strict and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev ## Every benchmark against its baseline; ARGS=--quick for small sizes, --write to update the docs
	@$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/.dev ## Rewrite the files that are generated from the code
	$(BIN)/python -m gputally_runtime.settings.reference > docs/settings.md
	$(BIN)/python -m gputally_cli.api_documents docs
	$(BIN)/gputally nats-config > deploy/helm/gputally/files/accounts.conf

constraints: .venv/.dev ## Pin the versions that .venv holds
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip --exclude setuptools --exclude wheel \
		> constraints.txt

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing gputally in .venv" >&2
	@$(INSTALL) . >&2
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing gputally and its development tools in .venv" >&2
	@$(INSTALL) ".[dev]" >&2
	@touch .venv/.runtime $@

# Debian and Ubuntu ship Python without ensurepip; their own pip can fill the environment instead.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "gputally needs Python 3.11 or later; name one, as in: make PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -m venv .venv >/dev/null 2>&1 || \
		{ $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install --quiet pip; } || \
		{ echo "$(PYTHON) has neither ensurepip nor pip; on Debian or Ubuntu: apt install python3-venv" >&2; exit 1; }
