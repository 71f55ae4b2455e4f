PYTHON ?= python3
TORCH ?= 2.13.0
PORT ?= 8050
# For test-versions: the oldest, a middle and the newest torch.
VERSIONS ?= 1.13.1 2.8.0 latest

BIN := .venv/bin
READY := .venv/ready-$(TORCH)

.PHONY: run test lint test-gpu test-versions test-bundle bundle browser

run: $(READY)
	$(BIN)/rnnbench run
	$(BIN)/rnnbench report --csv .asv/results.csv
	$(BIN)/rnnbench dashboard --port $(PORT)

test: lint browser
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(READY)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=. $(BIN)/lint-imports

test-gpu: $(READY)-dev
	$(BIN)/pytest -m gpu

test-versions: $(READY)-dev
	$(BIN)/python -m scripts.test_versions $(VERSIONS)

test-bundle: $(READY)-dev
	$(BIN)/pytest -m bundle

# Here PYTHON is the node's, such as 3.12. It need not be installed.
bundle:
	python3 -m scripts.bundle $(PYTHON)

browser: $(READY)-dev
	$(BIN)/python -m tests.browser

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rnnbench needs Python 3.11 or newer; try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "torch==$(TORCH)" --editable .
	rm -f .venv/ready-*
	touch $@

$(READY)-dev: $(READY)
	$(BIN)/pip install --quiet "torch==$(TORCH)" --editable ".[dev]"
	touch $@
