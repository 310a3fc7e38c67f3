PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALLED = $(VENV)/.installed
MINIO = $(VENV)/servers/bin/minio

.PHONY: install demo lint servers test test-full

install: $(INSTALLED)

# torch goes first and alone, so that the rest is resolved against whichever build of it pip finds.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/longloom demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests of object storage run against MinIO, and are skipped without it.
servers: install
	@test -x $(MINIO) || command -v minio >/dev/null || ! command -v micromamba >/dev/null \
		|| micromamba create --yes --quiet --prefix $(abspath $(VENV))/servers --channel conda-forge minio-server

test: lint servers
	$(BIN)/pytest

test-full: lint servers
	$(BIN)/pytest -m ''
