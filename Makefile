PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test bounds cuda-compiler lint compare asv

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

# The kernels' tests with every index checked. `make test` does this for float64 only.
bounds: $(VENV)/installed-dev
	FASTDL_ALL_BOUNDS=1 $(BIN)/pytest tests/test_bounds.py

# With it, `make test` also compiles the GPU kernels. It needs Linux, but no GPU.
cuda-compiler: $(VENV)/installed-cuda-compiler

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

compare: $(VENV)/installed-peers
	$(BIN)/python -m benchmarks.compare $(ARGS)

asv: $(VENV)/installed-dev
	$(BIN)/asv machine --yes
	$(BIN)/asv run --python=same --set-commit-hash=$$(git rev-parse HEAD) $(ARGS)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/pip install --quiet --editable ".[plot]"
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/pip install --quiet --group $*
	touch $@
