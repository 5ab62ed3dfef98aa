PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find native -type f)
CMAKE := PATH="$(abspath $(BIN)):$$PATH" cmake
TOOL := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m
CONFIGURE := $(CMAKE) -S native -G Ninja -DCMAKE_BUILD_TYPE=Release -DEDGE_WERROR=ON

# Debian packages.
BUILD_PACKAGES := gcc libc6-dev python3-dev python3-venv
CROSS_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross
TEST_PACKAGES := g++ dpkg-dev git curl mosquitto mosquitto-clients qemu-user llvm-19 openssl systemd
VULKAN_PACKAGES := glslc libvulkan-dev
GPU_PACKAGES := $(VULKAN_PACKAGES) libvulkan1 mesa-vulkan-drivers vulkan-validationlayers \
	ocl-icd-libopencl1 opencl-c-headers pocl-opencl-icd oclgrind

# Whether they are there by other means.
HAS_BUILD := command -v cc && $(PYTHON) -c 'import ensurepip' && $(PYTHON)-config --includes
TEST_PROGRAMS := aarch64-linux-gnu-gcc g++ git curl mosquitto mosquitto_rr qemu-aarch64 llvm-mca-19 openssl \
	systemd-analyze dpkg-checkbuilddeps
HAS_TEST := $(foreach program,$(TEST_PROGRAMS),command -v $(program) &&) true

# Each runs the tool of its name, with a real broker.
DAEMON_TRIALS := chaos malformed mqtt-speed soak status-latency systemd-check

.PHONY: run install dev test lint checker cross compare quality serving streaming embedding gpu mca boards clean
.PHONY: home-assistant assist bfcl vision manual-check card-wear
.PHONY: dist arm64-check pages-check wheel-check defaults choosing speculation tune-sweep tune-simulated mutants races $(DAEMON_TRIALS)

run: install
	$(BIN)/python -m tools.demo $(MODEL)

install: .venv/installed

.venv/installed: pyproject.toml $(NATIVE)
	@[ "$$(getconf LONG_BIT)" = 64 ] || { echo "Edge needs a 64-bit system. Install your board's arm64 image." >&2; exit 1; }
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
.venv/llamacpp: tools/fixtures/llamacpp.cmake | .venv/dev
	CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE='$(abspath $<)'" \
		$(BIN)/pip install --quiet --no-cache-dir --group llamacpp
	@touch $@

.venv/cmake: | .venv/installed
	$(BIN)/pip install --quiet cmake ninja
	@touch $@

home-assistant: build/home-assistant/installed

build/home-assistant/installed: tools/fixtures/hass/install tools/fixtures/hass/requirements.txt
	$< $(abspath $(@D))
	@touch $@

test:
	@tools/need-packages --unless "$(HAS_BUILD) && $(HAS_TEST)" $(BUILD_PACKAGES) $(CROSS_PACKAGES) $(TEST_PACKAGES)
	@tools/need-packages $(GPU_PACKAGES)
	$(MAKE) .venv/cmake
	$(MAKE) -j2 --output-sync lint checker cross .venv/llamacpp home-assistant
	$(TOOL) pytest -n 2 --dist loadfile --no-loadscope-reorder --durations=10

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

checker: .venv/cmake
	$(CONFIGURE) -B build/native -DEDGE_TSAN=ON
	$(CMAKE) --build build/native

cross: .venv/cmake
	@tools/need-packages --unless "command -v aarch64-linux-gnu-gcc" $(CROSS_PACKAGES)
	$(CONFIGURE) -B build/aarch64 --toolchain aarch64.cmake
	$(CMAKE) --build build/aarch64

# Slow comparisons with llama.cpp. ARGS goes to the tool.
compare: dev .venv/cmake
	$(TOOL) tools.bench.compare $(ARGS)

quality: dev .venv/cmake .venv/llamacpp
	$(TOOL) tools.bench.quality $(ARGS)
	$(BIN)/python -m tools.bench.startup

serving: dev .venv/cmake
	$(TOOL) tools.bench.serving $(ARGS)

gpu:
	@tools/need-packages $(GPU_PACKAGES) mmdebstrap
	$(MAKE) dev
	$(BIN)/python -m tools.stress.gpu $(ARGS)

mca boards: dev cross
	@tools/need-packages qemu-user llvm-19
	@tools/need-packages --unless "command -v aarch64-linux-gnu-g++" g++-aarch64-linux-gnu
	$(TOOL) tools.bench.$@ $(ARGS)

dist: .venv/dist
	@tools/need-packages $(CROSS_PACKAGES) $(VULKAN_PACKAGES) mmdebstrap dpkg-dev
	$(TOOL) tools.packaging.dist

.venv/dist: pyproject.toml | dev .venv/cmake
	$(BIN)/pip install --quiet --group dist
	@touch $@

# As root. It installs and upgrades the package in arm64 Debians, and compares its daemon with this machine's.
arm64-check: dist
	@tools/need-packages qemu-user-static mosquitto mosquitto-clients
	tools/packaging/with-arm64 $(BIN)/python -m tools.packaging.arm64_check $(ARGS)

# It runs the arm64 package on a kernel with 16 KiB pages.
pages-check: dist
	@tools/need-packages qemu-system-arm cpio e2fsprogs
	$(TOOL) tools.packaging.pages_check

# As root. It types the commands of docs/install.md in Debian 12 and 13, booted in containers.
manual-check: dist
	$(TOOL) tools.packaging.manual_check $(ARGS)

# As root. It installs the x86-64 wheel in a Debian that has no compiler and no GPU loader.
wheel-check: dist
	$(TOOL) tools.packaging.wheel_check

# As root. It runs a mixture of experts in a control group of half its size.
streaming: dev .venv/cmake .venv/llamacpp
	$(TOOL) tools.bench.streaming $(ARGS)

# As root. It counts what a simulated day writes to a loop-mounted ext4 image.
card-wear: dev
	@tools/need-packages e2fsprogs
	$(TOOL) tools.bench.card_wear $(ARGS)

defaults choosing bfcl: dev
	$(TOOL) tools.bench.$@ $(ARGS)

assist: dev home-assistant
	$(TOOL) tools.bench.assist $(ARGS)

embedding: dev .venv/cmake .venv/llamacpp
	$(BIN)/pip install --quiet --group onnx
	$(TOOL) tools.bench.embedding $(ARGS)

vision: dev .venv/cmake .venv/llamacpp
	$(TOOL) tools.bench.vision $(ARGS)

speculation: dev .venv/cmake
	$(TOOL) tools.bench.speculation $(ARGS)

tune-sweep: dev
	@tools/need-packages $(GPU_PACKAGES)
	$(TOOL) tools.bench.tune_sweep $(ARGS)

tune-simulated: dev
	OPENBLAS_NUM_THREADS=1 $(TOOL) tools.bench.tune_simulated $(ARGS)

mutants: dev .venv/cmake
	$(TOOL) tools.stress.mutants $(ARGS)

# Unlike the tests' build, this one has the vector kernels under the sanitizer too.
races: dev checker
	$(CONFIGURE) -B build/tsan -DEDGE_TSAN=ON -DCMAKE_C_FLAGS_RELEASE='-fsanitize=thread -g1 -O1'
	$(CMAKE) --build build/tsan --target tsan-threads tsan-replay
	$(TOOL) tools.stress.races $(ARGS)

chaos malformed soak: PACKAGE := stress
mqtt-speed status-latency: PACKAGE := bench
systemd-check: PACKAGE := packaging
$(DAEMON_TRIALS): dev
	@tools/need-packages --unless "command -v mosquitto" mosquitto
	$(TOOL) tools.$(PACKAGE).$(subst -,_,$@) $(ARGS)

clean:
	rm -rf .venv build dist
