PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find native -type f)
CMAKE := PATH="$(abspath $(BIN)):$$PATH" cmake
CONFIGURE := $(CMAKE) -S native -G Ninja -DCMAKE_BUILD_TYPE=Release -DEDGE_WERROR=ON

# Debian packages.
BUILD_PACKAGES := gcc libc6-dev python3-dev python3-venv
CROSS_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross
TEST_PACKAGES := g++ git curl mosquitto mosquitto-clients qemu-user llvm-19
VULKAN_PACKAGES := glslc libvulkan-dev
GPU_PACKAGES := $(VULKAN_PACKAGES) libvulkan1 mesa-vulkan-drivers vulkan-validationlayers \
	ocl-icd-libopencl1 opencl-c-headers pocl-opencl-icd oclgrind

# Whether they are there by other means.
HAS_BUILD := command -v cc && $(PYTHON) -c 'import ensurepip' && $(PYTHON)-config --includes
TEST_PROGRAMS := aarch64-linux-gnu-gcc g++ git curl mosquitto mosquitto_rr qemu-aarch64 llvm-mca-19
HAS_TEST := $(foreach program,$(TEST_PROGRAMS),command -v $(program) &&) true

.PHONY: run install dev test lint checker cross compare quality serving gpu mca clean

run: install
	$(BIN)/python -m tools.demo $(MODEL)

install: .venv/installed

.venv/installed: pyproject.toml $(NATIVE)
	@tools/need-packages --unless "$(HAS_BUILD)" $(BUILD_PACKAGES)
	@tools/need-packages --unless "command -v glslc" $(VULKAN_PACKAGES) || echo "Until then, Vulkan is left out." >&2
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

dev: install .venv/dev

.venv/dev: pyproject.toml | .venv/installed
	$(BIN)/pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --group dev
	@touch $@

# Quick to compile, and slower to run than the extra as users install it. So pip must not cache the wheel.
.venv/llamacpp: tools/llamacpp.cmake | .venv/dev
	CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE='$(abspath $<)'" \
		$(BIN)/pip install --quiet --no-cache-dir --group llamacpp
	@touch $@

.venv/cmake: | .venv/installed
	$(BIN)/pip install --quiet cmake ninja
	@touch $@

test:
	@tools/need-packages --unless "$(HAS_BUILD) && $(HAS_TEST)" $(BUILD_PACKAGES) $(CROSS_PACKAGES) $(TEST_PACKAGES)
	@tools/need-packages $(GPU_PACKAGES)
	$(MAKE) lint checker cross .venv/llamacpp
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pytest --durations=10

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

checker: .venv/cmake
	$(CONFIGURE) -B build/native
	$(CMAKE) --build build/native

cross: .venv/cmake
	@tools/need-packages --unless "command -v aarch64-linux-gnu-gcc" $(CROSS_PACKAGES)
	$(CONFIGURE) -B build/aarch64 --toolchain aarch64.cmake
	$(CMAKE) --build build/aarch64

# Slow comparisons with llama.cpp. ARGS goes to the tool.
compare: dev .venv/cmake
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m tools.compare $(ARGS)

quality: dev .venv/cmake .venv/llamacpp
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m tools.quality $(ARGS)
	$(BIN)/python -m tools.startup

serving: dev .venv/cmake
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m tools.serving $(ARGS)

gpu:
	@tools/need-packages $(GPU_PACKAGES)
	$(MAKE) dev
	$(BIN)/python -m tools.gpu $(ARGS)

mca: dev cross
	@tools/need-packages qemu-user llvm-19
	@tools/need-packages --unless "command -v aarch64-linux-gnu-g++" g++-aarch64-linux-gnu
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m tools.mca $(ARGS)

clean:
	rm -rf .venv build dist
