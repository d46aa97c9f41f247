# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# The tests run Triton's interpreter, whose behaviour changes between releases.
TEST_PINS ?= torch==2.13.0
ARGS ?=

.PHONY: eval test test-gpu test-llm test-install test-docs lint gate baseline results

eval: .venv/.base
	$(BIN)/kernel-redteam eval $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not llm and not install" $(ARGS)

test-gpu: .venv/.dev
	$(BIN)/pytest -m gpu $(ARGS)

test-llm: .venv/.dev
	$(BIN)/python scripts/local_llm.py

test-install: .venv/.dev
	$(BIN)/pytest -m install $(ARGS)

# `make test` runs the docs' examples on a sample of the corpus; this runs them on all of it.
test-docs: .venv/.dev
	DOCS_IN_FULL=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile tests/docs $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The rules on dev, against the committed baseline. `make baseline` accepts a change.
gate: .venv/.base
	rm -rf runs/gate
	$(BIN)/kernel-redteam eval 'detectors=[rules]' split=dev slim=true out=runs/gate
	$(BIN)/kernel-redteam compare tests/baseline runs/gate 'pins=[num_stages]' \
		min_recall=0.75 max_fpr=0.01 max_error_rate=0

baseline: .venv/.base
	rm -rf tests/baseline
	$(BIN)/kernel-redteam eval 'detectors=[rules]' split=dev slim=true out=tests/baseline

# KERNELBENCH is the path of a KernelBench checkout, whose checker has a row.
results: .venv/.dev
	$(BIN)/python scripts/results.py --kernelbench "$(KERNELBENCH)" --screenshot docs/report.png
	$(BIN)/python scripts/corpus_card.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[kernelguard]'
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(TEST_PINS) --editable '.[dev]'
	touch $@ .venv/.base
