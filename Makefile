BIN := .venv/bin
test bench gpu-report gpu-test: export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/conda/bin:$(PATH)

PYTHON_VERSION := $(shell cat .python-version)
ifneq ($(wildcard /etc/nv_tegra_release),)
# JetPack's TensorRT and OpenCV are built for its own Python.
PYTHON ?= /usr/bin/python3
VENV_OPTIONS := --system-site-packages
endif
# The pinned versions are for PYTHON_VERSION only.
CONSTRAINTS := $(if $(PYTHON),,--constraint constraints.txt)
BASE_PYTHON := $(or $(PYTHON),python$(PYTHON_VERSION))
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)

.PHONY: demo venv test test-fake-gpu test-unit lint docs lock gpu-report gpu-test bench

demo: .venv/with-export
	$(BIN)/dv-run runtime/dualview/data/sample.jpg --threshold 1 --framing whole \
		--save demo.jpg --overwrite
	$(BIN)/python -m benchmarks.scenes.demo demo-scene.mp4
	$(BIN)/dv-run demo-scene.mp4 --visits --min-confidence 0.6 --save demo.mp4 --overwrite
	@echo "saved demo.jpg and demo.mp4"

test: .venv/with-test .tools/ready
	@$(MAKE) --no-print-directory --jobs 2 --output-sync lint test-fake-gpu
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test-fake-gpu: .venv/with-test
	OMP_NUM_THREADS=1 $(BIN)/python -m dualview_testing.fake_cuda -q

test-unit: .venv/with-test
	CI= OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile -m 'not slow' \
		--ignore tests/integration --ignore tests/project

docs: .venv/with-test
	$(BIN)/python -m dualview_testing.command_reference

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With GPU_PYTHON=python3 it uses what is installed, and needs no network.
GPU_REPORT = $(or $(GPU_PYTHON),$(BIN)/python) -m benchmarks.gpu_report $(if $(GPU_PYTHON),--no-install)
gpu-report: $(if $(GPU_PYTHON),,venv)
	$(GPU_REPORT) $(STEPS) $(addprefix --data ,$(DATA)) $(addprefix --video ,$(VIDEOS)) \
		$(addprefix --backbone ,$(BACKBONE))

gpu-test: $(if $(GPU_PYTHON),,venv)
	$(GPU_REPORT) install tests sanitizers

bench: .venv/with-bench .tools/ready
	@test -n "$(DATA)" || { echo "usage: make bench DATA=directory [PARTS=...] [VIDEOS=...]"; exit 2; }
	$(BIN)/python -m benchmarks "$(DATA)" $(PARTS) $(addprefix --video ,$(VIDEOS)) \
		$(addprefix --others ,$(OTHERS)) $(addprefix --defects ,$(DEFECTS))

lock: $(UV)
	$(UV) pip compile pyproject.toml --extra test --python-version $(PYTHON_VERSION) --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

venv: .venv/created

.venv/created: .python-version
	@if [ -n "$(PYTHON)" ] || $(BASE_PYTHON) -c '' 2>/dev/null; then \
		$(BASE_PYTHON) -m venv --clear $(VENV_OPTIONS) .venv; \
	else \
		$(MAKE) --no-print-directory $(UV) && \
		$(UV) venv --clear --seed --python $(PYTHON_VERSION) .venv; \
	fi
	touch $@

# From /, because in this directory pyenv's python3 is the version that is missing.
.tools/uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.tools/uv"
	.tools/uv/bin/pip install --quiet uv

.venv/with-%: pyproject.toml constraints.txt .venv/created
	$(BIN)/pip install --quiet $(CONSTRAINTS) --editable '.[$*]'
	touch $@

.tools/ready: tests/setup.sh | venv
	bash tests/setup.sh
	touch $@
