PYTHON ?= python3
VENV ?= .venv
DEV_VENV ?= .venv-dev
# Its CPU build is enough for the tests. pip takes a local or already installed one of this version first.
TORCH ?= torch==2.13.0

.PHONY: example test lint docs test-wheel test-lowest test-cluster test-arm

example: $(VENV)/.installed
	$(VENV)/bin/engine classify examples/messages.csv --limit 20

# With two test processes, BLAS's own threads would only fight over the cores.
test: $(DEV_VENV)/.installed
	PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(DEV_VENV)/bin/pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

lint: $(DEV_VENV)/.installed
	$(DEV_VENV)/bin/ruff check .
	$(DEV_VENV)/bin/ruff format --check .
	$(DEV_VENV)/bin/lint-imports --no-cache
	$(DEV_VENV)/bin/mypy

docs: $(DEV_VENV)/.installed
	$(DEV_VENV)/bin/mkdocs build

# As a user gets it: the built wheel, without extras, outside the checkout.
test-wheel: $(DEV_VENV)/.installed
	rm -rf build/wheel && $(DEV_VENV)/bin/hatchling build -t wheel -d build/wheel
	$(PYTHON) -m venv build/wheel/venv && build/wheel/venv/bin/pip install --quiet --no-compile build/wheel/*.whl
	cp -r examples build/wheel && cd build/wheel && venv/bin/engine classify examples/messages.csv -o out.csv
	cd build/wheel && venv/bin/engine evaluate examples/labelled.csv --report errors.html

# At the lowest versions that pyproject.toml allows.
test-lowest: $(DEV_VENV)/.installed
	$(PYTHON) -m venv build/lowest
	grep -oP '"\K[\w.-]+(\[\w+\])?>=[\d.]+' pyproject.toml | sed -E 's/\[.*\]//; s/>=/==/' > build/lowest/versions.txt
	build/lowest/bin/pip install --quiet --no-compile -c build/lowest/versions.txt "$(TORCH)" --editable ".[dev]"
	PYTHONDONTWRITEBYTECODE= build/lowest/bin/pytest -n 2 -m "not real" $(ARGS)

# Three nodes of Ray, in network namespaces. It needs iproute2.
test-cluster: $(DEV_VENV)/.installed
	$(DEV_VENV)/bin/python tests/on_cluster.py

# The real aarch64 wheels, under emulation. On Debian or Ubuntu: apt-get install mmdebstrap qemu-user-static
test-arm: $(DEV_VENV)/.installed build/arm/root
	$(DEV_VENV)/bin/uv pip install --quiet --python $(DEV_VENV) --python-platform aarch64-manylinux_2_34 \
	    --python-version 3.11 --reinstall-package nli-engine --target build/arm/root/usr/lib/python3/dist-packages ".[cuda]"
	test $$(ls -d build/arm/root/usr/lib/python3/dist-packages/onnxruntime*-info | wc -l) = 1
	$(DEV_VENV)/bin/python tests/on_arm.py build/arm qemu-aarch64-static -cpu neoverse-n1 -L build/arm/root \
	    -E PYTHONPATH=build/arm/root/usr/lib/python3/dist-packages build/arm/root/usr/bin/python3.11

build/arm/root:
	mkdir -p build/arm
	mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3.11,libstdc++6 bookworm $@
	# qemu would show this machine's own, on which ONNX Runtime crashes.
	mkdir -p $@/proc && for core in $$(seq 0 $$(($$(nproc --all) - 1))); do printf '%s\n' "processor : $$core" \
	    "CPU implementer : 0x41" "CPU architecture: 8" "CPU variant : 0x4" "CPU part : 0xd0c" "CPU revision : 1" ""; \
	done > $@/proc/cpuinfo

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(DEV_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(DEV_VENV)
	$(DEV_VENV)/bin/pip install --quiet --no-compile "$(TORCH)" --editable ".[dev]"
	touch $@
