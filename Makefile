# make demo | test | test-cpp | test-python | test-packages | test-cutlass | test-threads | fuzz | lint | format | docs | bench
#      | bench-headline | bench-wide | bench-compile | wheel | gpu-check | clean
# Each target installs its dependencies. ONLY=pattern selects the rows of a benchmark.
# MANYLINUX=1 builds with the wheel's toolchain, so that `make wheel` then finds its objects in ccache.

# Debian's Python, whose headers scripts/install_packages.sh installs.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
BIN := .venv/bin
PEERS := build/peers
TOOLCHAIN := $(CURDIR)/build/toolchain
GPU_PYTHON ?= python3
OPENCL := $(CURDIR)/build/opencl
FUZZ_MINUTES ?= 20
JOBS := $(shell nproc)
# Makes ccache's keys independent of the build directory's parent.
export CCACHE_BASEDIR := $(CURDIR)
CMAKE := cmake -S . -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
	-DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python
CLANG := -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22
MANYLINUX_TOOLCHAIN_FILE := $(CURDIR)/cmake/manylinux.cmake
RELEASE_COMPILER := $(if $(MANYLINUX),--toolchain $(MANYLINUX_TOOLCHAIN_FILE),$(CLANG))
PRELUDE_FLAGS := -std=c++20 -Isrc -Isrc/codegen -Wno-pragma-once-outside-header
CUDA_HEADERS = $(shell echo .venv/lib/*/site-packages/nvidia/cu13/include)
FAKE_FLAGS = -std=c++20 -Isrc -isystem $(CUDA_HEADERS)
# Selects the tests of the code that depends most on the width of the processor's vectors.
VECTOR_WIDTH_TESTS := -k 'not (interpreter] or interpreter- or -sim or sm_80 or sm_90 or gpu)' \
	$(patsubst %,tests/python/test_%.py,auto_schedule cuda_language cuda_library elementwise exact_numbers large_arrays long_sums \
	math_accuracy memory ops ptx_scalars random_programs reductions schedules textbook threads warps)
CPP_FILES = $(shell find include src cli python/src tests benchmarks examples -name '*.cpp' -o -name '*.[ch]')

.PHONY: demo test test-cutlass test-cpp test-python test-packages test-threads fuzz lint format docs bench bench-headline bench-wide bench-compile wheel gpu-check build packages clean

demo: build
	$(BIN)/python examples/softmax.py

test: test-python test-cpp

test-cpp: $(BIN)/.installed
	$(CMAKE) $(CLANG) -B build/sanitize -DKILN_TESTS=ON -DKILN_SANITIZE=address,undefined -DCMAKE_CXX_FLAGS="-gline-tables-only"
	cmake --build build/sanitize --target kiln_tests
	ctest -j $(JOBS) --test-dir build/sanitize --output-on-failure

test-python: build build/fake/libcuda.so.1
	scripts/install_packages.sh openssh-client openssh-server
	$(BIN)/pytest -q -n $(JOBS)
	$(BIN)/pytest -q tests/driver
	if grep -qw avx512f /proc/cpuinfo; then KILN_CPU=x86-64-v3 $(BIN)/pytest -q -n $(JOBS) $(VECTOR_WIDTH_TESTS); fi
	if grep -qw avx2 /proc/cpuinfo; then KILN_CPU=x86-64 $(BIN)/pytest -q -n $(JOBS) -k 'accuracy or memory'; fi

# The wheel, the installed library, and Kiln beside PyTorch, JAX, Numba, Dask, Jupyter and Julia.
test-packages: build wheel $(PEERS)/bin/.installed
	if command -v micromamba && ! test -d build/julia; then micromamba create -qy -p $(CURDIR)/build/julia -c conda-forge julia; fi
	$(BIN)/pytest -q tests/packages/test_installs.py
	$(PEERS)/bin/pytest -q tests/packages/test_neighbours.py

# CUTLASS's GEMMs, which are known to be right on hardware. Each takes minutes to compile.
test-cutlass: build
	$(BIN)/pip install -q --no-deps --no-compile --upgrade --target build/cutlass nvidia-cutlass==4.2.0.0
	$(BIN)/pytest -q -n $(JOBS) tests/cutlass

test-threads: $(BIN)/.installed
	$(CMAKE) $(CLANG) -B build/threads -DKILN_TESTS=ON -DKILN_SANITIZE=thread -DCMAKE_CXX_FLAGS="-gline-tables-only"
	cmake --build build/threads
	GTEST_FILTER='Concurrency.*:ThreadPool.*' ctest --test-dir build/threads --output-on-failure

fuzz: build
	$(CMAKE) $(CLANG) -B build/fuzz -DKILN_TESTS=ON -DKILN_SANITIZE=address,undefined,fuzzer-no-link -DCMAKE_CXX_FLAGS="-O1 -gline-tables-only"
	cmake --build build/fuzz --target fuzzers
	$(BIN)/python tests/fuzz/run.py build/fuzz/tests $(FUZZ_MINUTES) '$(ONLY)'

lint: build
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python scripts/check_layers.py
	@clang-format-22 --dry-run --Werror $(CPP_FILES)
	$(CMAKE) $(CLANG) -B build/lint -DKILN_PYTHON=ON -DKILN_TESTS=ON
	run-clang-tidy-22 -quiet -hide-progress -p build/lint -j $(JOBS) -source-filter '^(?!.*(nanobind|embedded))'
	clang-tidy-22 --quiet benchmarks/*.cpp tests/driver/*.cpp examples/native/*.cpp -- $(FAKE_FLAGS) -Iinclude -march=native
	build/release/bin/kiln compile examples/kernels/softmax.py float32:1x1 float32:1x1 -o build/softmax.o
	clang-tidy-22 --quiet examples/native/*.c -- -Iinclude -isystem build
	clang-tidy-22 --quiet src/targets/cpu/prelude/*.h src/codegen/prelude/*.h src/spmd/prelude/*.h -- -xc++ \
		-Isrc/targets/cpu -march=x86-64-v4 -DKILN_VECTOR_BYTES=64 -DKILN_VECTOR_MATH=1 $(PRELUDE_FLAGS)
	clang-tidy-22 --quiet src/cudart/prelude/api.h -- -xc++ -isystem $(CUDA_HEADERS) $(PRELUDE_FLAGS)
	clang-tidy-22 --quiet src/jit/nvidia/prelude/*.h -- -xc++ -isystem $(CUDA_HEADERS)/cccl $(PRELUDE_FLAGS)
	clang-tidy-22 --quiet src/jit/cuda/include/*.h src/targets/cuda/prelude/device.h -- -xcuda --cuda-device-only \
		--cuda-gpu-arch=sm_80 -nocudainc -nocudalib -Isrc/targets/cuda -Isrc/jit/cuda -Isrc/jit/cuda/include \
		-include builtin/precompiled.h $(PRELUDE_FLAGS)

format: $(BIN)/.installed
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format
	@clang-format-22 -i $(CPP_FILES)

docs: build/docs/.installed
	PATH="$(CURDIR)/build/docs/bin:$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

bench: build $(PEERS)/bin/.installed $(OPENCL)/.installed
	PATH="$$PATH:$(OPENCL)/bin" OCL_ICD_VENDORS=$$(ls -d $(OPENCL)/etc/OpenCL/vendors 2>/dev/null || echo /etc/OpenCL/vendors) \
		$(PEERS)/bin/python benchmarks/run.py '$(ONLY)'

bench-headline: build $(PEERS)/bin/.installed
	$(PEERS)/bin/python benchmarks/headline.py '$(ONLY)'

bench-wide: build $(PEERS)/bin/.installed
	$(PEERS)/bin/python benchmarks/wide.py '$(ONLY)'

bench-compile: build
	$(BIN)/python benchmarks/compile_scaling.py '$(ONLY)'

# A manylinux_2_28 wheel for Python 3.12 and later, with its shared libraries bundled, and the sdist.
wheel: $(TOOLCHAIN)/.installed $(if $(MANYLINUX),build)
	rm -rf dist build/unrepaired
	CMAKE_TOOLCHAIN_FILE=$(MANYLINUX_TOOLCHAIN_FILE) CMAKE_CXX_COMPILER_LAUNCHER=ccache \
		$(TOOLCHAIN)/bin/python -m pip wheel -q --no-deps --no-build-isolation -Cbuild-dir=build/wheel -w build/unrepaired .
	PATH="$(TOOLCHAIN)/bin:$$PATH" auditwheel repair --plat manylinux_2_28_x86_64 -w dist build/unrepaired/*.whl
	$(TOOLCHAIN)/bin/python -m build --quiet --sdist --no-isolation --skip-dependency-check

# If dist/ has a wheel, this builds and downloads nothing. It needs a Python with PyTorch and the test requirements.
gpu-check: $(if $(wildcard dist/*.whl),,wheel)
	rm -rf build/gpu-check
	$(GPU_PYTHON) -m pip install -q --no-index --no-deps --target build/gpu-check dist/*.whl
	export PYTHONPATH=$(CURDIR)/build/gpu-check; \
		KILN_DEVICE=cuda $(GPU_PYTHON) -m pytest -q -n $(JOBS); failed=$$?; \
		$(GPU_PYTHON) benchmarks/gpu.py '$(ONLY)' && exit $$failed

build: $(BIN)/.installed $(if $(MANYLINUX),$(TOOLCHAIN)/.installed)
	$(CMAKE) $(RELEASE_COMPILER) -B build/release -DKILN_PYTHON=ON
	cmake --build build/release
	ln -sf $(CURDIR)/build/release/bin/kiln $(BIN)/kiln

build/fake/libcuda.so.1: tests/driver/fake_cuda.cpp src/runtime/gpu/driver.h $(BIN)/.installed
	mkdir -p $(@D) && clang++-22 $(FAKE_FLAGS) -shared -fPIC -Wl,-soname,$(@F) $< -o $@

packages:
	scripts/install_packages.sh

# Creates a virtual environment that has the requirements and imports Kiln from this checkout.
define environment
	$(PYTHON) -m venv $(1)
	$(1)/bin/pip install -q --no-compile $(addprefix -r ,$^)
	echo '$(CURDIR)/python' > "$$($(1)/bin/python -c 'import site; print(site.getsitepackages()[0])')/kiln.pth"
	touch $@
endef

$(BIN)/.installed: requirements-dev.txt | packages
	$(call environment,.venv)

$(PEERS)/bin/.installed: benchmarks/requirements.txt tests/packages/requirements.txt | packages
	$(call environment,$(PEERS))

build/docs/.installed: docs/requirements.txt | packages
	$(call environment,build/docs)

# See cmake/manylinux.cmake. The stable ABI needs Python 3.12, which Debian 12 lacks.
$(TOOLCHAIN)/.installed: | packages
	micromamba create -qy -p $(TOOLCHAIN) -c conda-forge python=3.12 pip clangxx=22.1 clangdev=22.1 llvmdev=22.1 lld=22.1 \
		sysroot_linux-64=2.28 libstdcxx-devel_linux-64=14 libgcc-devel_linux-64=14 \
		cli11 fmt isl nlohmann_json libxml2-devel zlib zstd
	micromamba create -qy -p $(TOOLCHAIN)/baseline -c conda-forge --no-deps libstdcxx-ng=7.3
	$(TOOLCHAIN)/bin/python -m pip install -q apache-tvm-ffi auditwheel build nanobind patchelf scikit-build-core
	touch $@

# Debian's PoCL is old, and it has no ISPC.
$(OPENCL)/.installed:
	scripts/install_packages.sh oclgrind $(if $(shell command -v micromamba),,pocl-opencl-icd)
	if command -v micromamba; then micromamba create -qy -p $(OPENCL) -c conda-forge pocl-cpu=7.1 ocl-icd ispc; fi
	mkdir -p $(OPENCL) && touch $@

clean:
	rm -rf build dist .venv python/kiln/*.so
