PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH := torch==2.13.0
BIOME := $(VENV)/node_modules/.bin/biome

.PHONY: demo test test-quick docs lint bench gpu-check test-floors check-install

demo: $(VENV)/.demo
	$(BIN)/python examples/train_digits.py

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

test-quick: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow"

docs: $(VENV)/.dev
	$(BIN)/python docs/build_site.py

lint: $(VENV)/.dev $(BIOME)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIOME) check --error-on-warnings

bench: $(VENV)/.dev
	for name in update tallies raw_scores everything shortcuts many_classes lightning_epoch fused device_work views interval_coverage resampling runs; do \
		$(BIN)/python -m benchmarks.$$name || exit 1; \
	done

# With USE=/path/to/python this installs nothing and needs no network.
gpu-check: $(if $(USE),,$(VENV)/.dev)
	$(or $(USE),$(BIN)/python) -m benchmarks.gpu_check

test-floors:
	$(PYTHON) -m venv $(VENV)-floors
	$(VENV)-floors/bin/pip install -r .ci/floors.txt pytest pytest-xdist hypothesis tensorboard tqdm
	$(VENV)-floors/bin/python -m pytest -n 2 --dist loadfile

check-install: $(VENV)/.dev
	$(BIN)/python .ci/check_install.py $(TORCH)

$(BIOME): | $(VENV)/.dev
	npm install --silent --prefix $(VENV) @biomejs/biome@2.6.11

# One stamp for each extra. Torch goes in first and by itself, so that no other package chooses its version.
$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet $(TORCH) --editable ".[$*]"
	touch $@
