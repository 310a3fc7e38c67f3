PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALLED = $(VENV)/.installed
MINIO = $(VENV)/servers/bin/minio
NODE_PYTHONS ?= 3.11 3.12 3.13
NODE_PLATFORM ?= manylinux2014_x86_64

.PHONY: install demo docs lint servers test test-full wheels test-gpu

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

# The manual's pages on recipes and on the Python API are written from the code.
docs: install
	$(BIN)/python docs/generate_reference.py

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
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m ''

# On a machine with a network: what a node with torch and transformers lacks. Three packages are compiled,
# so they are fetched for each Python that the node may have.
wheels:
	rm -f wheels/*.whl
	DS_BUILD_OPS=0 $(PYTHON) -m pip wheel --quiet --no-deps --constraint constraints.txt --wheel-dir wheels \
		deepspeed hjson webdataset braceexpand nltk defusedxml universal_pathlib pathlib_abc tenacity \
		xopen py3langid pycountry peft accelerate
	for version in $(NODE_PYTHONS); do \
		$(PYTHON) -m pip download --quiet --only-binary :all: --python-version $$version \
			--platform $(NODE_PLATFORM) --constraint constraints.txt --dest wheels pydantic chardet backports.zstd || exit; \
	done

# It needs no network, Ray, MLflow or weights. Without `make`, run this line.
test-gpu:
	$(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) tests/gpu_suite.py
