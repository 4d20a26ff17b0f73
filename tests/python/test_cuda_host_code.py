"""CUDA C++ files that contain host code and include the host's headers, for the CPU and for a GPU."""

import numpy as np
import pytest
from helpers import compile_cuda_kernel, find_line_number, requires_host, run_python

import kiln

FILL_ONES = "__global__ void fill_ones(float* y) { y[threadIdx.x] = 1; }\n"

HOST_HEADER = """
#pragma once
#include <stdlib.h>
#include <sys/time.h>
#include <string>
struct timeval start_time;
inline float draw_value() { return rand(); }
std::string get_label() { return "ones"; }
constexpr int unroll_count = 2;
enum Scale { single = 1, triple = 3 };
"""

WHOLE_PROGRAM = """
#include <strings.h>
#include <map>
#include <ostream>
#include <cublas_v2.h>
#include <cuda_profiler_api.h>
#include <mpi.h>
#include "host.h"
#include "host.h"
using namespace std;
static cublasHandle_t handle;
MPI_Comm communicator = MPI_COMM_WORLD;
cublasStatus_t multiply(cublasHandle_t handle, const float* a) { return CUBLAS_STATUS_SUCCESS; }
void print_result(ostream& output, float value);
map<int, string> y;

class Options {
 public:
  explicit Options(const string& text) : label(text), offset{N} {}
  void print() const { puts(label.c_str()); }
  __host__ __device__ int get_offset() const { return offset; }
  string label;
  int offset;
};
static_assert(sizeof(Options) == 40);
template <class T> struct Named { T value; string name; };

#define DEFINE_GETTER(name, value) __device__ float name() { return value; }
DEFINE_GETTER(get_factor, triple)
int double_value(int value);

template <class T> __global__ void transform(T* y, const Options* options) {
  static_assert(sizeof(Options) == 40);
#pragma unroll unroll_count
  for (int i = 0; i < 4; ++i) y[i] = double_value(i) * get_factor() + sqrtf(N) + options->get_offset();
}
__host__ __device__ int double_value(int value) { return 2 * value; }
template <class T> void launch(T* y) { transform<<<1, 1>>>(y, nullptr); }
int main() { MPI_Init(nullptr, nullptr); };
"""


@pytest.fixture
def without_headers(tmp_path):
    """The environment of a machine that has neither a C++ library nor CUDA."""
    return {"KILN_SYSROOT": str(tmp_path), "KILN_CUDA_PATH": str(tmp_path)}


@requires_host
def test_whole_program_runs_on_cpu_and_compiles_for_gpu(tmp_path):
    (tmp_path / "host.h").write_text(HOST_HEADER)
    y, options = np.zeros(4, np.float32), np.full(10, 100, np.int32)
    source = WHOLE_PROGRAM + "template __global__ void transform(float*, const Options*);"
    module = kiln.link(kiln.Program(source, defines={"N": 16}, include_paths=tmp_path).compile(target="sm_90"))
    assert b"transform" in module.image
    with kiln.Device("cpu"):
        module.get_kernel("transform<float>")[1, 1](y, options)
    assert y.tolist() == [104, 110, 116, 122]


@requires_host
def test_saved_module_contains_system_headers(tmp_path, without_headers):
    source = """
        #include <bit>
        template <class T> __global__ void k(T* y) { y[0] = std::sqrt(y[0]) * std::popcount(4U); }"""
    kiln.link(kiln.Program(source).compile()).save(tmp_path / "saved.kiln")
    script = f"""
        kiln.load({str(tmp_path / "saved.kiln")!r}).get_kernel("k<float>")[1, 1](y := np.full(1, 9, np.float32))
        print(y[0])
    """
    assert run_python(tmp_path, script, **without_headers) == "3.0\n"


@requires_host
def test_host_code_compiles_without_installed_headers(tmp_path, without_headers):
    source = f"""
        #include <map>
        #include <cublas_v2.h>
        #include "host.h"
        static cublasHandle_t handle;
        std::map<int, std::string> labels;
        {FILL_ONES}"""
    (tmp_path / "host.h").write_text(HOST_HEADER)
    script = f"""
        program = kiln.Program({source!r}, include_paths={str(tmp_path)!r})
        kiln.link(program.compile()).get_kernel("fill_ones")[1, 2](y := np.zeros(2, np.float32))
        print(y)
    """
    assert run_python(tmp_path, script, **without_headers) == "[1. 1.]\n"


def test_device_use_of_missing_header_is_rejected():
    source = "#include <cutensorMg.h>\n__global__ void k(int* y) {\n  *y = CUTENSOR_STATUS_SUCCESS; // <-\n}"
    with pytest.raises(kiln.CompileError, match="not installed, and were skipped: cutensorMg") as raised:
        kiln.Program(source).compile()
    assert raised.value.line == find_line_number(source, "<-")


def test_error_outside_device_code_is_reported():
    source = f"{FILL_ONES}__globl__ void k() {{}} // <-"
    with pytest.raises(kiln.CompileError, match="__globl__") as raised:
        kiln.Program(source).compile(target="sm_90")
    assert raised.value.line == find_line_number(source, "<-")


def test_gpu_gets_declarations_of_branches_that_clang_skips(tmp_path):
    (tmp_path / "host.h").write_text("#include <stdlib.h>\ninline float draw_value() { return rand(); }\n")
    source = """
        #include "host.h"
        constexpr int lane_offset = 3;
        #define OFFSET lane_offset
        namespace detail { inline __device__ int get_lane() { return threadIdx.x % 32; } void log_lane() { puts(""); } }
        inline __host__ __device__ void print_on_host() { detail::log_lane(); }
        struct Base { Base(int size) { draw_value(); } int size; char flag; };
        struct Derived : Base { char tag; } ;
        __global__ void k(int* y) {
          static_assert(sizeof(Derived) == 8, "a base with a constructor shares its tail padding");
        #ifndef __KILN__
          *y = detail::get_lane() + OFFSET;
        #endif
        }"""
    assert b"_Z1kPi" in kiln.link(kiln.Program(source, include_paths=tmp_path).compile(target="sm_90")).image


def test_gpu_error_reports_header_file(tmp_path):
    (tmp_path / "bad.h").write_text("void f() {}\n#ifndef __KILN__\n__device__ int value = misspelt;\n#endif")
    with pytest.raises(kiln.CompileError, match="misspelt") as raised:
        kiln.Program('#include "bad.h"', include_paths=tmp_path).compile(target="sm_90")
    assert (raised.value.file, raised.value.line) == (str(tmp_path / "bad.h"), 3)


@requires_host
def test_shared_variable_is_not_constructed():
    source = """
        struct Counter { int value = 7; };
        __global__ void k(int* y) {
          static __shared__ Counter first, others[2];
          if (threadIdx.x == 0) first.value = 1, others[1].value = 2;
          __syncthreads();
          [=]() mutable { atomicAdd(&first.value, others[1].value); }();
          __syncthreads();
          y[threadIdx.x] = first.value;
        }"""
    compile_cuda_kernel(source)[1, 64](y := np.zeros(64, np.int32))
    assert (y == 129).all()


@requires_host
def test_template_name_denotes_instance_that_host_launches():
    source = """
        template <class Function> __global__ void run_per_thread(Function function) { function(threadIdx.x); }
        template <int size> __global__ void k() {}
        void fill(float* y) {
          run_per_thread<<<1, 32>>>([=] __device__(int i) { y[i] = i; });
          k<1><<<1, 1>>>(), k<2><<<1, 1>>>();
        }"""
    y = np.zeros(32, np.float32)
    compile_cuda_kernel(source, "run_per_thread")[1, 32](np.array((y.ctypes.data,), [("y", np.uintp)])[()])
    np.testing.assert_array_equal(y, np.arange(32))
    with pytest.raises(kiln.CompileError, match="several instances of `k`"):
        compile_cuda_kernel(source)
