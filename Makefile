PYTHON ?= python3
# With a GPU or TPU: make EXTRAS=dev,cuda or EXTRAS=dev,tpu
EXTRAS ?= dev
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all test-lowest test-newest lint docs mnist reproduce benchmarks device-check gpu-check

demo: $(VENV)/.installed
	$(BIN)/jtemb demo

test test-all: $(VENV)/.installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(if $(findstring all,$@),,-m "not slow") $(ARGS)

# All the tests at the lowest versions that pyproject.toml allows, and at the newest.
test-lowest: RESOLUTION = lowest-direct
test-newest: RESOLUTION = highest
test-lowest test-newest:
	rm -f .venv-$(RESOLUTION)/.installed
	$(MAKE) test-all VENV=.venv-$(RESOLUTION) INSTALL="--upgrade --resolution $(RESOLUTION)"

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npx --yes @biomejs/biome@2.6.11 ci --error-on-warnings

docs: $(VENV)/.installed
	$(BIN)/mkdocs build

mnist: $(VENV)/.installed
	$(BIN)/python -m experiments.mnist --only P-mcml-100 --rounds 10 --pooled-epochs 1 --neighbors 10 $(ARGS)

reproduce: $(VENV)/.installed
	$(BIN)/python -m experiments.reproduce $(ARGS)

benchmarks: $(VENV)/.installed
	$(BIN)/python -m experiments.benchmarks $(ARGS)

device-check: $(VENV)/.installed
	$(BIN)/python -m experiments.device_check $(ARGS)

# XLA's CUDA compiler, kept apart from the environment so that JAX looks for no GPU elsewhere.
gpu-check: $(VENV)/cuda/.installed
	$(BIN)/python -m tests.gpu $(VENV)/cuda $(ARGS)

$(VENV)/cuda/.installed: $(VENV)/.installed
	rm -rf $(@D)
	version=$$($(BIN)/python -c "import jaxlib; print(jaxlib.__version__)") && \
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(@D) --no-deps \
		jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version nvidia-cuda-nvcc-cu12
	touch $@

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode $(INSTALL) --python $(BIN)/python --editable '.[$(EXTRAS)]'
	touch $@
