PYTHON ?= python3
BIN := .venv/bin
KERNELS := setup.py hybridnet/_core.pyx $(wildcard hybridnet/cpu/*.pxi hybridnet/cpu/*.h)

.PHONY: demo test lint bench build clean

demo: build .venv/extra-demo
	$(BIN)/python examples/demo.py

test: build .venv/extra-test
	$(BIN)/python -m pytest

lint: build .venv/extra-lint .venv/extra-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint hybridnet/_core.pyx hybridnet/cpu/*.pxi
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: build .venv/extra-bench
	$(BIN)/python -m bench

build: .venv/built

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# Only an extra's requirements, since installing the package again would compile it again.
.venv/extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("$<", "rb"))["project"]; \
		print(*project["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	touch $@

clean:
	rm -rf .venv build demo-output hybridnet/*.so *.egg-info
