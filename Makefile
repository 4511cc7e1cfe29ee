# Each target makes the virtual environment it needs.
PYTHON ?= python3
BIN = .venv/bin
# uv installs several times faster than pip, so it is used where it is present.
PIP = $(BIN)/python -m pip install --disable-pip-version-check
INSTALL = $(if $(shell command -v uv),uv pip install --python $(BIN)/python --compile-bytecode,$(PIP)) --quiet --editable

.PHONY: demo test lint

demo: .venv/installed
	@$(BIN)/agentlens-otel demo $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict agentlens_otel
	$(BIN)/lint-imports --no-cache --no-logo

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv, which takes a minute the first time."
	@$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[test,lint,postgres]'
	@touch $@ .venv/installed
