PYTHON ?= python3
TORCH ?= 2.13.0
PORT ?= 8050
# For test-versions: the oldest, a middle and the newest torch.
VERSIONS ?= 1.13.1 2.8.0 latest
# For test-kernels.
TRITON ?= 3.7.1
FLA ?= 0.6.2
# For test-frameworks.
JAX ?= 0.10.2
FLAX ?= 0.12.8
KERAS ?= 3.16.0

BIN := .venv/bin
READY := .venv/ready-$(TORCH)
KERNELS := .asv/kernels/triton-$(TRITON)-fla-core-$(FLA)
FRAMEWORKS := .asv/frameworks/jax-$(JAX)-flax-$(FLAX)-keras-$(KERAS)

.PHONY: run test lint test-builds test-gpu test-kernels test-frameworks test-versions test-bundle bundle browser bytecode

run: $(READY)
	$(BIN)/rnnbench run
	$(BIN)/rnnbench report --csv .asv/results.csv
	$(BIN)/rnnbench dashboard --port $(PORT)

test: $(READY)-dev
	$(MAKE) -j 2 lint browser bytecode
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(READY)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=. $(BIN)/lint-imports

test-builds: bytecode
	$(BIN)/pytest -n 2 --dist worksteal -m builds

test-gpu: $(READY)-dev
	$(BIN)/pytest -m gpu

test-kernels: $(READY)-dev $(KERNELS)/ready
	PYTHONPATH=$(CURDIR)/$(KERNELS) $(BIN)/pytest -m kernels

test-frameworks: bytecode $(FRAMEWORKS)/ready
	PYTHONPATH=$(CURDIR)/$(FRAMEWORKS) $(BIN)/pytest -n 2 --dist worksteal -m frameworks

test-versions: $(READY)-dev
	$(BIN)/python -m scripts.test_versions $(VERSIONS)

test-bundle: $(READY)-dev
	$(BIN)/pytest -m bundle

# Here PYTHON is the node's, such as 3.12. It need not be installed.
bundle:
	python3 -m scripts.bundle $(PYTHON)

browser: $(READY)-dev
	$(BIN)/python -m tests.browser

# Tests start hundreds of Pythons. Where those may write no bytecode, each would compile it anew.
bytecode: $(READY)-dev
	$(BIN)/python -m compileall -q rnnbench dashboard benchmarks

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rnnbench needs Python 3.11 or newer; try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "torch==$(TORCH)" --editable .
	rm -f .venv/ready-*
	touch $@

$(READY)-dev: $(READY)
	$(BIN)/pip install --quiet "torch==$(TORCH)" --editable ".[dev]"
	touch $@

# A folder of their own: the other tests run without Triton. With --no-deps, torch stays as it is.
$(KERNELS)/ready: Makefile | $(READY)
	rm -rf $(KERNELS)
	$(BIN)/pip install --quiet --no-compile --target $(KERNELS) transformers==5.27.1 einops==0.8.2
	$(BIN)/pip install --quiet --no-compile --target $(KERNELS) --no-deps \
		triton==$(TRITON) fla-core==$(FLA) mlstm_kernels==2.0.6
	touch $@

$(FRAMEWORKS)/ready: | $(READY)
	rm -rf $(FRAMEWORKS)
	$(BIN)/pip install --quiet --target $(FRAMEWORKS) jax==$(JAX) flax==$(FLAX) keras==$(KERAS)
	touch $@
