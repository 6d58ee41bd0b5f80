PYTHON ?= python3
BIN := .venv/bin
PACKAGES := sim episodes devices planners policies teleop launch
FILES := $(shell find $(PACKAGES) -type f -not -path '*/__pycache__/*' | sort)

.PHONY: install demo test lint benchmark FORCE

install: .venv/linked .venv/kernels

demo: install
	$(BIN)/demoforge quickstart

test: install lint tests/vr/node_modules
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(addprefix -p demoforge.,$(PACKAGES))
	$(BIN)/lint-imports

benchmark: install .peers/robosuite
	$(BIN)/python benchmarks/speed.py --robosuite .peers/robosuite/bin/python

.peers/robosuite:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet robosuite==1.5.2 mujoco==3.3.7 h5py || (rm -r $@; false)

# The WebXR emulator. With no npm, the browser tests skip.
tests/vr/node_modules: tests/vr/package.json
	if command -v npm >/dev/null; then npm install --prefix tests/vr --no-package-lock --ignore-scripts --no-audit --no-fund && touch $@; fi

# robomimic is only read from, in tests. Its own requirements would pull in a second torch.
.venv/dependencies: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade 'pip>=24'
	$(BIN)/pip install --constraint constraints.txt -e '.[all,dev]' -C editable_mode=strict
	$(BIN)/pip install --quiet --no-deps robomimic==0.3.0
	touch $@

# The development install links each file, so it is repeated whenever the list of files changes.
.venv/files: FORCE | .venv/dependencies
	@echo '$(FILES)' | cmp -s - $@ || echo '$(FILES)' > $@

.venv/linked: .venv/dependencies .venv/files
	$(BIN)/pip install -qq --no-deps --no-build-isolation -e . -C editable_mode=strict
	touch $@

# Numba notices a change to a kernel's own file, but not to the functions that the kernel calls.
.venv/kernels: $(shell grep -lE '^@(kernel|shared|numba|intrinsic)' $(filter %.py,$(FILES))) | .venv/linked
	find build $(PACKAGES) -name '*.nb[ic]' -delete
	touch $@
