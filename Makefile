# A task runner over CMake. It puts pinned dependencies in .deps/, and needs only a C++20 compiler
# and Python 3.11 or later.
PYTHON ?= python3
PREFIX ?= /usr/local
BUILD ?= build
CMAKE_FLAGS ?=
MODEL ?= openai-community/gpt2
MODEL_TESTS ?= -m "not slow"

DEPS := $(CURDIR)/.deps
export PATH := $(DEPS)/venv/bin:$(PATH)
CCACHE := $(DEPS)/libraries/bin/ccache
export CCACHE_DEPEND := 1
export CCACHE_SLOPPINESS := pch_defines,time_macros
NEED := $(PYTHON) scripts/deps.py "$(DEPS)"
CMAKE := "$(DEPS)/venv/bin/cmake"
CTEST := ctest --test-dir $(BUILD) --output-on-failure --parallel $$(nproc)

.PHONY: all configure demo model plugins test test-all test-models test-cuda12 test-aarch64 test-asan test-tsan fuzz sanitized \
  gpu-bundle install package wheel models-wheel test-python test-pypi-torch peers lint format bench \
  bench-cliffs bench-networks bench-models bench-llama bench-pytorch bench-serving bench-sharding bench-tuning clean

all: configure
	@$(CMAKE) --build $(BUILD)

configure:
	@$(NEED) tools libraries mpi $(if $(shell command -v nvcc),nvdisasm)
	@$(CMAKE) -S . -B $(BUILD) -G Ninja --log-level=NOTICE -DKBAY_DEPS_PREFIX="$(DEPS)/libraries" \
	  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_INSTALL_LIBDIR=lib \
	  -DCMAKE_CXX_COMPILER_LAUNCHER="$$(command -v "$(CCACHE)")" $(CMAKE_FLAGS)

demo: configure
	@$(CMAKE) --build $(BUILD) --target kbay-demo kbay-cli
	@$(BUILD)/bin/kbay-demo

# The sample plugins, built as a third party would: against an install, and nothing else of ours.
plugins: configure
	@$(MAKE) install PREFIX="$(abspath $(BUILD))/prefix" > /dev/null
	@$(NEED) opencl blas
	@$(CMAKE) -S plugins/samples -B $(BUILD)/samples -G Ninja --log-level=NOTICE -DCMAKE_BUILD_TYPE=Release \
	  -DCMAKE_PREFIX_PATH="$(abspath $(BUILD))/prefix;$(DEPS)/opencl;$(DEPS)/blas" -DKBAY_FMT_INCLUDE="$(DEPS)/libraries/include" \
	  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON $(if $(findstring AS_ERRORS=ON,$(CMAKE_FLAGS)),-DCMAKE_COMPILE_WARNING_AS_ERROR=ON)
	@$(CMAKE) --build $(BUILD)/samples

test: all plugins
	@$(NEED) test browser operator-tests
	@$(CTEST) --label-exclude slow

test-all: all plugins
	@$(NEED) test browser operator-tests
	@$(CTEST) --label-exclude sample
	@$(MAKE) MODEL_TESTS= test-models test-python test-pypi-torch test-cuda12 test-aarch64 test-asan test-tsan fuzz

model:
	@$(NEED) fetch
	@"$(DEPS)/venv/bin/python" scripts/fetch.py models $(MODEL)

test-models: all plugins
	@$(MAKE) model MODEL="openai-community/gpt2 timm/resnet18.a1_in1k timm/resnet50.a1_in1k HuggingFaceTB/SmolLM2-135M-Instruct"
	@$(NEED) models
	@KBAY_BUILD=$(BUILD) "$(DEPS)/models/bin/python" -m pytest -q -rs -p no:cacheprovider tests/models $(MODEL_TESTS)

# The wheel is tested as installed: in a plain virtual environment, and then beside PyTorch.
test-python: all wheel models-wheel
	@$(NEED) plain
	@$(call install_wheel,plain)
	@KBAY_BUILD=$(BUILD) "$(DEPS)/plain/bin/python" -m pytest -q -rs -p no:cacheprovider tests/python
	@KBAY_BUILD=$(BUILD) "$(DEPS)/models/bin/python" -m pytest -q -rs -p no:cacheprovider tests/pytorch $(MODEL_TESTS)

# PyPI's PyTorch has its own OpenMP and brings NVIDIA's libraries. It takes 6 GB.
test-pypi-torch: all wheel
	@$(NEED) pypi-torch
	@$(call install_wheel,pypi-torch)
	@KBAY_BUILD=$(BUILD) "$(DEPS)/pypi-torch/bin/python" -m pytest -q -rs -p no:cacheprovider tests/pytorch -m "not slow"

install_wheel = "$(DEPS)/$(1)/bin/python" -m pip install --quiet --root-user-action ignore --force-reinstall --no-deps --no-index --find-links $(BUILD)/dist kbay
models-wheel:
	@$(NEED) models
	@$(MAKE) wheel WHEEL_PYTHON="$(DEPS)/models/bin/python"
	@$(call install_wheel,models)

# The simulator's tests against CUDA 12, whichever toolkit the main build has found.
test-cuda12:
	@$(NEED) cuda12 test
	@$(MAKE) configure BUILD=build-cuda12 CMAKE_FLAGS="-DCUDAToolkit_ROOT=$(DEPS)/cuda12 -DCUDNN_ROOT=$(DEPS)/cuda12 $(CMAKE_FLAGS)"
	@$(CMAKE) --build build-cuda12 --target parity-tests cuda-tests cuda-count-tests cuda-compiler-tests cuda-simulator
	@ctest --test-dir build-cuda12 --output-on-failure --parallel $$(nproc) --label-exclude slow \
	  -R '^cuda.(simulator.(clear|parity|plugin)|counts|compiler)$$'

# Needs aarch64-linux-gnu-g++ and qemu-aarch64.
test-aarch64:
	@$(MAKE) configure BUILD=build-aarch64 CMAKE_FLAGS="--toolchain cmake/aarch64.cmake $(CMAKE_FLAGS)"
	@$(CMAKE) --build build-aarch64 --target parity-tests
	@ctest --test-dir build-aarch64 --output-on-failure -R parity.neon

# Clang, for libFuzzer, on the system's own C and C++ libraries.
CLANG_FLAGS := --no-default-config --target=$(shell c++ -dumpmachine) --gcc-toolchain=/usr
sanitized:
	@$(NEED) clang test operator-tests
	@CC="$(DEPS)/clang/bin/clang" CXX="$(DEPS)/clang/bin/clang++" CFLAGS="$(CLANG_FLAGS)" CXXFLAGS="$(CLANG_FLAGS)" \
	  $(MAKE) configure CMAKE_FLAGS="-DKBAY_WITH_CUDA=OFF -DKBAY_SANITIZE=$(SANITIZE) $(CMAKE_FLAGS)"
	@$(CMAKE) --build $(BUILD) --target $(TARGETS)

ASAN := $(MAKE) sanitized BUILD=build-asan SANITIZE=address,undefined
ASAN_TEST := ctest --test-dir build-asan --output-on-failure --label-exclude slow
test-asan:
	@$(ASAN) TARGETS=all
	@ASAN_OPTIONS=allocator_may_return_null=1 $(ASAN_TEST) --parallel $$(nproc) \
	  -E 'cli|explorer|package|ranks|release|samples'
	@# Alone, for its time limits. Some of its plugins crash on purpose.
	@ASAN_OPTIONS=allocator_may_return_null=1:handle_segv=0 PYTEST_ADDOPTS="-k 'not under_a_limit and not openmp and not memset'" \
	  $(ASAN_TEST) -R cli
	@# Open MPI patches the functions that ASan has taken over, and does not free all that it allocates.
	@OMPI_MCA_memory=^patcher UCX_MEM_EVENTS=no ASAN_OPTIONS=detect_leaks=0 $(ASAN_TEST) -R ranks

test-tsan:
	@$(MAKE) sanitized BUILD=build-tsan SANITIZE=thread TARGETS="unit-tests tuning-tests training-tests parity-tests"
	@TSAN_OPTIONS='allocator_may_return_null=1:die_after_fork=0:suppressions="$(CURDIR)/tests/tsan.supp"' \
	  KBAY_TEST_EVERY=7 ctest --test-dir build-tsan --output-on-failure \
	  --parallel $$(nproc) -R '^(unit|tuning|training|parity.(others|baseline|neon))$$'

fuzz:
	@$(ASAN) TARGETS="fuzz-parsers kbay-cli"
	@"$(DEPS)/venv/bin/python" scripts/fuzz.py build-asan $(FUZZ_FLAGS)

package: all
	@$(CMAKE) --build $(BUILD) --target package

# From the build that is here, where `pip install` would build everything by itself. The Pythons
# in .deps have the wheel's build tools already.
WHEEL_PYTHON ?= $(DEPS)/venv/bin/python
wheel: configure
	@$(MAKE) install PREFIX="$(abspath $(BUILD))/prefix" > /dev/null
	@$(NEED) wheel
	@"$(WHEEL_PYTHON)" -m pip wheel --quiet --no-deps --wheel-dir $(BUILD)/dist . \
	  $(if $(findstring $(DEPS),$(WHEEL_PYTHON)),--no-build-isolation) \
	  -C build-dir="$(BUILD)/wheel/{cache_tag}" -C cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON \
	  -C cmake.define.KBAY_PREFIX="$(abspath $(BUILD))/prefix" -C cmake.define.KBAY_DEPS="$(DEPS)" \
	  $(if $(findstring AS_ERRORS=ON,$(CMAKE_FLAGS)),-C cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON)
	@ls $(BUILD)/dist/*.whl

gpu-bundle: wheel
	@$(CMAKE) --build $(BUILD) --target gpu-bundle

install: configure
	@$(CMAKE) --build $(BUILD) --target kbay-cli
	@$(CMAKE) --install $(BUILD) --prefix "$(PREFIX)"

peers: configure
	@$(NEED) test peers
	@$(CMAKE) -S bench/peers -B $(BUILD)/peers -G Ninja --log-level=NOTICE -DPEERS="$(DEPS)/peers" \
	  -DCMAKE_PREFIX_PATH="$(DEPS)/libraries"

lint: peers plugins wheel
	@$(NEED) lint
	@scripts/lint.sh $(BUILD)

format:
	@$(NEED) lint
	@scripts/lint.sh --fix

bench: peers
	@$(CMAKE) --build $(BUILD) --target kbay-cli bench-kbay
	@$(CMAKE) --build $(BUILD)/peers
	@$(NEED) models
	@OPENBLAS_NUM_THREADS=1 "$(DEPS)/venv/bin/python" bench/run.py $(BUILD) "$(DEPS)/models/bin/python" $(BENCH_FLAGS)
	@test -n "$(BENCH_FLAGS)" || $(MAKE) bench-cliffs bench-networks bench-models bench-llama bench-pytorch bench-serving bench-sharding bench-tuning

bench-networks: configure
	@$(CMAKE) --build $(BUILD) --target bench-networks kbay-gpt2
	@$(NEED) models
	@"$(DEPS)/models/bin/python" bench/networks.py $(BUILD) $(BENCH_FLAGS)

# PyTorch's idle threads have to stop spinning before our turn starts.
bench-cliffs: configure
	@$(CMAKE) --build $(BUILD) --target kbay-cli
	@$(NEED) models
	@KMP_BLOCKTIME=2 "$(DEPS)/models/bin/python" bench/cliffs.py $(BUILD) $(BENCH_FLAGS)

bench-models: configure
	@$(CMAKE) --build $(BUILD) --target kbay-cli bench-models
	@$(NEED) models
	@PYTHONPATH=tests/models "$(DEPS)/models/bin/python" bench/models.py $(BUILD) $(BENCH_FLAGS)

bench-llama: configure
	@$(CMAKE) --build $(BUILD) --target kbay-cli kbay-llama
	@$(MAKE) model MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
	@CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" $(NEED) models llama
	@PYTHONPATH=tests/models "$(DEPS)/models/bin/python" bench/llama.py $(BUILD) "$(DEPS)/venv/bin/python" $(BENCH_FLAGS)

bench-pytorch: models-wheel
	@PYTHONPATH=tests/pytorch "$(DEPS)/models/bin/python" bench/pytorch.py $(BENCH_FLAGS)

bench-serving: configure
	@$(CMAKE) --build $(BUILD) --target bench-serving
	@$(BUILD)/bench/bench-serving
	@for stage in save memory; do $(BUILD)/bench/bench-serving $$stage $(BUILD)/bench/weights.safetensors; done
	@rm $(BUILD)/bench/weights.safetensors

bench-sharding: configure
	@$(CMAKE) --build $(BUILD) --target bench-sharding
	@$(NEED) models
	@"$(DEPS)/models/bin/python" bench/sharding.py $(BUILD) "$(DEPS)/mpi/bin/mpirun" $(BENCH_FLAGS)

bench-tuning: configure
	@$(CMAKE) --build $(BUILD) --target bench-tuning
	@$(BUILD)/bench/bench-tuning

clean:
	rm -rf build build-*
