# Each target sets up its own environment first. TORCH picks a build, as in: make test TORCH=torch==2.16.0
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
TORCH ?= torch>=2.11

.PHONY: quickstart test test-unit test-all test-oldest gpu-check lint docs install

quickstart: install
	$(VENV)/bin/graphter-sweep run quickstart

test: install
	OMP_WAIT_POLICY=passive $(VENV)/bin/pytest --numprocesses 2 --dist loadgroup $(ARGS)

test-unit: install
	OMP_WAIT_POLICY=passive $(VENV)/bin/pytest --numprocesses 2 --dist loadgroup -m 'not slow' tests/unit $(ARGS)

test-all: install
	$(VENV)/bin/pytest --all $(ARGS)

test-oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/pip install --quiet '$(TORCH)'
	sed -n '/"torch/d; s/^    "\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml > .venv-oldest/pins.txt
	sed -n 's/^onnx = //p' pyproject.toml | tr -d '[]" ' | tr , '\n' | sed 's/>=/==/' >> .venv-oldest/pins.txt
	.venv-oldest/bin/pip install --quiet --requirement .venv-oldest/pins.txt --editable '.[dev]'
	.venv-oldest/bin/pytest $(ARGS)

gpu-check: install
	$(VENV)/bin/python -m tests.gpu.check $(ARGS)
	$(VENV)/bin/pytest tests/gpu/test_gpu_share.py

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: install
	$(VENV)/bin/python -m sweeps.config.manual > docs/keys.md

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml .python-version
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet '$(TORCH)'
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@
