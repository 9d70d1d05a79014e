PYTHON ?= python3
BIN := .venv/bin
KERNELS := setup.py hybridnet/_core.pyx $(addprefix hybridnet/,graph.py graph.pxd ops.py) \
	$(wildcard hybridnet/cpu/*.pxi hybridnet/cpu/*.h) \
	$(addprefix hybridnet/capi/,hybridnet.h loader.c _bridge.pyx)

.PHONY: demo test fuzz lint bench gpu-compile gpu-check arm-check install-check build clean

demo: build .venv/extra-demo
	$(BIN)/python examples/demo.py

# Without bytecode, each of the tests' many processes would compile all that it imports.
test: build .venv/extra-test
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses auto --dist worksteal

# Mutated files, on kernels that are built again with AddressSanitizer. The lint extra has Cython.
COUNT ?= 100000
SEED ?= 0
fuzz: build .venv/extra-test .venv/extra-lint
	$(BIN)/python -m tests.fuzz --count $(COUNT) --seed $(SEED)

lint: build .venv/extra-lint .venv/extra-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint hybridnet/_core.pyx hybridnet/capi/*.pyx hybridnet/cpu/*.pxi
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: build .venv/extra-bench
	$(BIN)/python -m bench

# It needs no GPU, and has an environment of its own so that CI can give it another Python.
gpu-compile:
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/python -m pip install --quiet pillow protobuf pytest tqdm \
		'numba-cuda[cu13]' 'cuda-toolkit==13.0.*' $(NUMPY)
	.venv-cuda/bin/python -m tests.gpu.scenarios compilation .venv-cuda

# For a machine with a GPU, which may be offline: it uses what PYTHON already has.
gpu-check:
	$(PYTHON) setup.py --quiet build_ext --inplace
	$(PYTHON) -m hybridnet device_query --gpu 0
	$(PYTHON) -m pytest --gpu -k gpu --ignore tests/gpu/test_platforms.py \
		tests/gpu tests/conformance tests/layers tests/net tests/solver tests/parallel; \
		tests=$$?; $(PYTHON) -m bench.gpu && exit $$tests

# The Arm builds, cross-compiled and tested under QEMU.
arm-check:
	PYTHON=$(PYTHON) tests/arm/check.sh

# Each of INSTALLS (wheel, sdist, git; by default all) is installed afresh for PYTHON, and used.
install-check:
	PYTHON=$(PYTHON) tests/install/check.sh $(INSTALLS)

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
	rm -rf .venv .venv-arm .venv-cuda build dist demo-output hybridnet/*.so *.egg-info \
		hybridnet/capi/*.so hybridnet/capi/python.txt
