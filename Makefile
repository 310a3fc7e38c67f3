PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALLED = $(VENV)/.installed
MINIO = $(VENV)/servers/bin/minio

.PHONY: install demo lint servers test test-full test-gpu

install: $(INSTALLED)

# torch goes first and alone, so that the rest is resolved against whichever build of it pip finds.
# pip would compile bytecode on one core. A few packages ship files that do not compile, and never import them.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt torch
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 $(VENV)/lib || true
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

# Two processes: one runs the files that share a Ray, and the other the rest.
test: lint servers
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-full: lint servers
	$(BIN)/pytest -m ''

# Once installed, it needs no network, Ray or downloaded weights. The first line fails without a GPU.
test-gpu: install
	$(BIN)/longloom bench train --device cuda --cases post-train,fine-tune,large-batch
	$(BIN)/longloom bench insertion --device cuda
	$(BIN)/longloom bench generate --device cuda
	$(BIN)/longloom bench stack --device cuda --no-ray --runs 1
	$(BIN)/pytest -m gpu tests/trainer/test_gpu.py
