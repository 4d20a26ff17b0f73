"""CUDA C++ language features and common idioms."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import compile_cuda_kernel, find_line_number, requires_host, run_python

import kiln


@pytest.fixture(autouse=True, params=[False, True], ids=["plain", "checked"])
def checker_mode(request):
    """Runs each test with and without the checker, which must report nothing for these correct kernels."""
    with kiln.Device("cpu", check=request.param):
        yield


@pytest.mark.parametrize("block", [(1, 1, 1), (5, 3, 2), (32, 2, 1), (24, 3, 1), (2, 64, 1), (1024, 1, 1)])
def test_thread_and_block_indices(block):
    kernel = compile_cuda_kernel("""
        __device__ __noinline__ unsigned linearize(uint3 i, dim3 size) { return (i.z * size.y + i.y) * size.x + i.x; }
        __global__ void k(unsigned* out) {
          const uint3* tid = &threadIdx;
          out += 3 * (linearize(blockIdx, gridDim) * blockDim.x * blockDim.y * blockDim.z + linearize(*tid, blockDim));
          out[0] = threadIdx.x + 10000 * blockIdx.x, out[1] = threadIdx.y + 10000 * blockIdx.y;
          out[2] = threadIdx.z + 10000 * blockIdx.z;
        }""")
    out = np.zeros((2, 3, 4, *block[::-1], 3), np.uint32)
    kernel[(4.0, 3, 2), block](out)
    indices = np.indices(out.shape[:-1])
    np.testing.assert_array_equal(out, np.stack(indices[:2:-1] + 10000 * indices[2::-1], -1))


def test_one_kernel_runs_many_block_shapes():
    kernel = compile_cuda_kernel("""
        __global__ void k(int* out) {
          __shared__ int values[1024];
          const int t = threadIdx.y * blockDim.x + threadIdx.x, count = blockDim.x * blockDim.y;
          values[t] = threadIdx.x + 100 * threadIdx.y;
          __syncthreads();
          out[t] = values[count - 1 - t];
        }""")
    for x, y in [*((x, 1) for x in range(1, 100, 7)), *((x, 5) for x in range(1, 40, 3))]:
        out = np.zeros((y, x), np.int32)
        kernel[1, (x, y)](out)
        np.testing.assert_array_equal(out[::-1, ::-1], np.arange(x) + 100 * np.arange(y)[:, None])


def test_templates_namespaces_and_static_kernels():
    module = kiln.link(
        kiln.Program("""
        __device__ int launches;
        namespace image {
        template <class T, int Factor = 2> __global__ void scale(T* x) {
          x[threadIdx.x] *= Factor;
          if (threadIdx.x == 0) ++launches;
        }
        }
        static __global__ void clear(float* x) { x[threadIdx.x] = launches; }
        """).compile()
    )
    x, counts = np.arange(40, dtype="f"), np.arange(40, dtype=np.uint64)
    module.get_kernel("image::scale<float>")[1, 40](x)
    module.get_kernel("image::scale<unsigned long long, 1 + 2>")[1, 40](counts)
    assert (x == 2 * np.arange(40)).all()
    assert (counts == 3 * np.arange(40)).all()
    module.get_kernel("clear")[1, 40](x)
    assert (x == 2).all()


class Settings(ctypes.Structure):
    _fields_ = (("flag", ctypes.c_bool), ("scale", ctypes.c_double), ("offsets", ctypes.c_int * 3))


@pytest.mark.parametrize(
    "settings",
    [
        Settings(True, 0.5, (1, 2, 3)),
        (True, 0.5, [1, 2, 3]),
        np.array((True, 0.5, (1, 2, 3)), np.dtype("?,f8,3i4", align=True))[()],
    ],
    ids=["ctypes", "tuple", "numpy"],
)
def test_structs_by_value(settings):
    kernel = compile_cuda_kernel("""
        struct Settings { bool flag; double scale; int offsets[3]; };
        __global__ void k(char first, Settings s, float2 pair, double* out) {
          s.offsets[threadIdx.x % 3] += threadIdx.x;
          out[threadIdx.x] = s.flag ? s.scale * (s.offsets[0] + s.offsets[1] + s.offsets[2]) + pair.y + first : 0;
        }""")
    out = np.zeros(50)
    kernel[1, 50](7, settings, (1, 2.5), out=out)
    np.testing.assert_array_equal(out, 0.5 * (6 + np.arange(50)) + 9.5)


def test_pointers_take_raw_addresses_arrays_of_structs_and_none():
    kernel = compile_cuda_kernel("""
        struct Body { float mass; int kind; };
        struct View { const float* data; int stride; };
        __global__ void k(Body* bodies, float2* waves, View view, const float* raw, const void* absent) {
          const int t = threadIdx.x;
          bodies[t] = {view.data[t * view.stride] + raw[t], absent == nullptr ? t : -1};
          waves[t] = make_float2(-waves[t].y, waves[t].x);
        }""")

    class View(ctypes.Structure):
        _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int))

    bodies, x, waves = np.zeros(9, "f4,i4"), np.arange(18, dtype="f"), np.arange(9, dtype=np.complex64)
    kernel[1, 9](bodies, waves, View(x.ctypes.data, 2), ctypes.c_void_p(x.ctypes.data), None)
    assert bodies.tolist() == [(3 * t, t) for t in range(9)]
    np.testing.assert_array_equal(waves, 1j * np.arange(9))


def test_variables_have_module_scope():
    program = kiln.Program("""
        __constant__ float weights[4] = {1, 2, 3, 4};
        __device__ unsigned total;
        static __device__ int seen[2];
        __global__ void add(float* x) { x[threadIdx.x] = weights[threadIdx.x % 4]; atomicAdd(&total, 1); seen[1] = 7; }
        __global__ void read(float* x) { x[0] = total + seen[1]; }
    """).compile()
    module, x = kiln.link(program), np.zeros(8, "f")
    module.set_variable("weights", [5, 6])
    module.get_kernel("add")[1, 8](x)
    assert x.tolist() == [5, 6, 3, 4] * 2
    module.get_kernel("read")[1, 1](x)
    assert x[0] == 15
    assert module.get_variable("total").tolist() == [8]
    assert module.get_variable("seen").tolist() == [0, 7]
    kiln.link(program).get_kernel("read")[1, 1](x)
    assert x[0] == 0


def test_extern_shared_arrays_alias():
    kernel = compile_cuda_kernel("""
        extern __shared__ float numbers[];
        __global__ void k(unsigned* out) {
          extern __shared__ unsigned bits[];
          __shared__ short fixed[3];
          fixed[threadIdx.x % 3] = 1;
          numbers[threadIdx.x] = threadIdx.x;
          __syncthreads();
          out[threadIdx.x] = bits[blockDim.x - 1 - threadIdx.x] + fixed[2];
        }""")
    out = np.zeros(70, np.uint32)
    kernel[1, 70, 280](out)
    np.testing.assert_array_equal(out, np.arange(70, dtype="f")[::-1].view(np.uint32) + 1)


def test_unvectorizable_calls_run_per_lane():
    module = kiln.link(
        kiln.Program("""
        __device__ int fibonacci(int n) { return n < 2 ? n + threadIdx.y : fibonacci(n - 1) + fibonacci(n - 2); }
        struct Pair { int sum; double half; };
        __device__ Pair split(int n) { return n == 0 ? Pair{0, 0} : Pair{split(n - 1).sum + n, n / 2.0}; }
        __device__ int twice(int x) { return 2 * x; }
        __device__ int negated(int x) { return -x; }
        __device__ int (*steps[])(int) = {twice, negated};
        struct Shape { __device__ virtual int sides() const = 0; __device__ virtual ~Shape() {} };
        struct Triangle : Shape { __device__ int sides() const override { return 3; } };
        struct Polygon : Shape {
          int count;
          __device__ Polygon(int n) : count(n) {}
          __device__ int sides() const override { assert(count > 0); return count; }
        };
        __device__ Shape* shapes[2];
        __global__ void make() { shapes[0] = new Triangle, shapes[1] = new Polygon(8); }
        __global__ void destroy() { delete shapes[threadIdx.x]; }
        __global__ void k(int* out) {
          const int t = threadIdx.x;
          const Pair pair = split(t % 5);
          if (t % 3) out[t] = steps[t % 2](fibonacci(t % 11)) + shapes[t % 2]->sides() + pair.sum + int(4 * pair.half);
        }""").compile()
    )
    out, fibonacci = np.zeros(45, np.int32), [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55]
    module.get_kernel("make")[1, 1]()
    module.get_kernel("k")[1, 45](out)
    module.get_kernel("destroy")[1, 2]()
    pair_terms = [sum(range(t % 5 + 1)) + 2 * (t % 5) for t in range(45)]
    assert out.tolist() == [
        t % 3 and [2, -1][t % 2] * fibonacci[t % 11] + [3, 8][t % 2] + pair_terms[t] for t in range(45)
    ]


def test_switch_and_jumps_into_a_loop():
    kernel = compile_cuda_kernel("""
        __global__ void k(int* out) {
          int n = threadIdx.x, total = 0;
          if (n % 2) goto middle;
          while (n > 0) {
            total += 100;
          middle:
            switch (n % 4) { case 0: total += 1; case 1: total += 2; break; case 3: total += 10; }
            n -= 3;
          }
          out[threadIdx.x] = total;
        }""")
    out = np.zeros(70, np.int32)
    kernel[1, 70](out)
    assert out.tolist() == [sum(100 + [3, 2, 0, 10][n % 4] for n in range(t, 0, -3)) - t % 2 * 100 for t in range(70)]


def test_division_by_zero_does_not_trap():
    kernel = compile_cuda_kernel(
        """
        __global__ void k(int* x, long* y, int d) {
          const int t = threadIdx.x;
          x[t] = x[t] / (t - 1) + x[t] % (t - 1) + 0 * (INT32_MIN / d), y[t] /= t - 1;
        }""",
        defines={"INT32_MIN": "(-2147483647 - 1)"},
    )
    x, y = np.full(40, -(2**31), np.int32), np.full(40, -(2**63))
    kernel[1, 40](x, y, 0)
    assert x[2:].tolist() == [-(2**31 // d + 2**31 % d) for d in range(1, 39)]
    assert y[2:].tolist() == [-(2**63 // d) for d in range(1, 39)]


def test_spin_locks_and_flags_make_progress():
    kernel = compile_cuda_kernel("""
        __global__ void k(int* lock, int* total) {
          __shared__ volatile int ready;
          if (threadIdx.x == 0) ready = 0;
          __syncthreads();
          if (threadIdx.x == blockDim.x - 1) ready = 1;
          while (ready == 0) {}
          while (atomicCAS(lock, 0, 1) != 0) {}
          __threadfence();
          *total += threadIdx.x;
          __threadfence();
          atomicExch(lock, 0);
        }""")
    lock, total = np.zeros((2, 1), np.int32)
    kernel[50, 100](lock, total)
    assert total == 50 * 4950


def test_last_block_reduces_partial_sums():
    kernel = compile_cuda_kernel("""
        __device__ unsigned finished;
        __global__ void k(int* partials, int* total) {
          __shared__ bool is_last;
          if (threadIdx.x == 0) {
            partials[blockIdx.x] = blockIdx.x;
            __threadfence();
            is_last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
          }
          __syncthreads();
          if (is_last) for (int i = threadIdx.x; i < gridDim.x; i += blockDim.x) atomicAdd(total, partials[i]);
        }""")
    total = np.zeros(1, np.int32)
    for _ in range(2):
        kernel[1000, 64](np.zeros(1000, np.int32), total)
    assert total == 2 * 499500


def test_warp_synchronous_reduction_through_volatile():
    kernel = compile_cuda_kernel("""
        __global__ void k(int* __restrict__ out) {
          __shared__ int partials[64];
          const int t = threadIdx.x;
          partials[t] = t;
          __syncthreads();
          if (t >= 32) return;
          volatile int* sums = partials;
          for (int half = 32; half > 0; half /= 2) sums[t] += sums[t + half];
          if (t == 0) *out = sums[0];
        }""")
    out = np.zeros(1, np.int32)
    kernel[1, 64](out)
    assert out == 2016


def test_barrier_ignores_exited_threads():
    kernel = compile_cuda_kernel("""
        #define STOP_UNLESS(condition) if (!(condition)) return
        __global__ void k(int* out, int n) {
          __shared__ int values[100];
          const int t = threadIdx.x;
          STOP_UNLESS(t < n);
          for (int iteration = 0;; ++iteration) {
            values[t] = t + iteration;
            __syncthreads();
            if (iteration == t / 10) {
              out[t] = values[n - 1];
              return;
            }
            __syncthreads();
          }
        }""")
    out = np.zeros(77, np.int32)
    kernel[1, 100](out, 77)
    np.testing.assert_array_equal(out, 76 + np.arange(77) // 10)


def test_printf(capsys):
    compile_cuda_kernel(r"""
        #include <cstdio>
        __global__ void k() {
          if (threadIdx.x % 2)
            printf("%d.%u: %5.2f %s %lld %c %#x %*d%% %n\n",
                   blockIdx.x, threadIdx.x, 1.5f, "é{}", -1LL << 40, 'c', 255, 3, 7);
        }""")[2, 4]()
    line = ":  1.50 é{} -1099511627776 c 0xff   7% %n"
    assert capsys.readouterr().out.splitlines() == [
        thread_label + line for thread_label in ("0.1", "0.3", "1.1", "1.3")
    ]


def test_assert_reports_line_and_thread():
    source = """
        #include <assert.h>
        __global__ void k(const int* x) {
          assert(x[blockIdx.x * 40 + threadIdx.x] >= 0 && "no negatives");
        }"""
    x = np.zeros(120, np.int32)
    kernel = compile_cuda_kernel(source, name="k")
    kernel[3, 40](x)
    x[77] = -1
    with pytest.raises(kiln.KernelError, match=r'(?s)"no negatives"` failed.*thread 37 of block 1') as raised:
        kernel[3, 40](x)
    assert raised.value.line == find_line_number(source, "assert(")
    compile_cuda_kernel(source, defines={"NDEBUG": None})[3, 40](x)


def test_infinite_recursion_is_an_error():
    kernel = compile_cuda_kernel("""
        __device__ int recurse(int* x, int n) { return x[0] == n ? 0 : recurse(x, n + 1) ^ recurse(x, n + 2); }
        __global__ void k(int* x) { x[1] = recurse(x, 1); }""")
    with pytest.raises(kiln.KernelError, match="recursion"):
        kernel[1, 1](np.zeros(2, np.int32))


def test_source_with_host_code_includes_and_defines(tmp_path):
    (tmp_path / "my tiles.cuh").write_text("#pragma once\ntemplate <class V> __device__ V twice(V v) { return v + v; }")
    source = """\ufeff// Größe\r
        #include <cuda_runtime.h>\r
        #include <cuda_fp16.h>
        #include <cooperative_groups/reduce.h>
        #include <float.h>
        #include <iostream>
        #include <limits>
        #include <type_traits>
        #include <vector>
        #include "my tiles.cuh"
        __host__ __device__ constexpr int square(int v) { return v * v; }
        extern "C" __global__ void __launch_bounds__(128, 2) k(T* __restrict__ out) {
          static_assert(std::is_same_v<T, float> && std::numeric_limits<T>::max() == FLT_MAX);
          register uint32_t t = threadIdx.x;
          int narrowed[] = {threadIdx.x};
          #pragma unroll
          for (int i = 0; i < 2; ++i) out[t] += twice(H) + square(narrowed[0]) + std::min(ON, 5) + SHIFT(1);
        }
        void fill(std::vector<float>& values, cudaStream_t stream) { values.resize(3); }
        int main() {
          float* out;
          cudaMalloc(&out, 4);
          k<<<1, 1>>>(out);
          std::cout << "done" << std::endl;
        }"""
    defines = {"T": "float", "H": 1.5, "ON": True, "SHIFT(x)": "(x << 4)"}
    out = np.zeros(9, "f")
    compile_cuda_kernel(source, defines=defines, include_paths=[tmp_path])[1, 9](out)
    np.testing.assert_array_equal(out, 2 * (20 + np.arange(9) ** 2))


@pytest.mark.parametrize("lto", [(False, False), (False, True), (True, True)])
def test_units_link_through_functions_variables_and_templates(lto):
    common_source = (
        "template <class T> __device__ T twice(T x) { return 2 * x; }\n"
        "static __device__ int get_unit() { return UNIT; }\n"
    )
    library = """
        extern __device__ float3 shade(float3 color, const int* table);
        extern __constant__ int table[];
        __global__ void k(float3* x) { x[threadIdx.x] = shade({twice(1.0f), float(get_unit()), 0}, table); }"""
    user = """
        __constant__ int table[2] = {10, 20};
        __device__ float3 shade(float3 c, const int* t) {
          return {twice(c.x), c.y + get_unit(), float(t[threadIdx.x % 2])};
        }"""
    objects = [
        kiln.Program(common_source + source, defines={"UNIT": unit_value}).compile(lto=is_lto)
        for source, unit_value, is_lto in zip((library, user), (1, 100), lto, strict=True)
    ]
    x = np.zeros((4, 3), "f")
    kiln.link(*objects).get_kernel("k")[1, 4](x)
    assert x.tolist() == [[4, 101, 10], [4, 101, 20]] * 2


@requires_host
def test_manual_examples_run(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "cuda.md").read_text()
    run_python(tmp_path, "\n".join(re.findall(r"```python\n(.*?)```", page, re.S)))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("int first; if (t % 32 == 0) first = atomicAdd(out + 64, 32); out[t] = __shfl_sync(~0u, first, 0);", None),
        ("float v; if (t < n) v = 0, out[t] = 1; if (expf(v) == 7) out[64] = 1;", [1] * 32 + [0] * 32),
        ("out[t] = (1u << n) - 1 + (~0u >> (n + t)) + (-5 >> (n + t));", [-2] * 64),
        (
            "const float x[] = {-5, 1e20f, NAN, 3.7f}; out[t] = t < 32 ? unsigned(x[t % 4]) : int(x[t % 4]);",
            [0, -1, 0, 3] * 8 + [-5, 2**31 - 1, 0, 3] * 8,
        ),
        ("forgets_to_return(out + t);", [1] * 64),
    ],
    ids=["unset-shuffle", "unset-math", "long-shifts", "saturation", "no-return"],
)
@requires_host
def test_undefined_behavior_matches_gpu(body, expected):
    kernel = compile_cuda_kernel(f"""
        __device__ int forgets_to_return(int* x) {{ *x = 1; }}
        __global__ void k(int* out, int n) {{ const int t = threadIdx.x; {body} }}""")
    kernel[1, 64](out := np.zeros(65, np.int32), 32)
    assert out.tolist() == ([0] * 32 + [32] * 32 + [64] if expected is None else [*expected, 0])


def test_spin_waits_across_warps_and_blocks():
    kernel = compile_cuda_kernel("""
        __device__ unsigned arrived;
        __global__ void k(int* partials, int* out) {
          __shared__ volatile int flags[4];
          const int t = threadIdx.x;
          if (t < 4) flags[t] = 0;
          __syncthreads();
          if (t % 32 == 0) flags[t / 32] = 1;
          for (int flag_count = 0; flag_count < 4;) if (flags[flag_count]) ++flag_count;
          if (t == 0) {
            partials[blockIdx.x] = blockIdx.x;
            __threadfence();
            atomicAdd(&arrived, 1);
            while (atomicAdd(&arrived, 0) < gridDim.x) {}
          }
          __syncthreads();
          out[blockIdx.x * 128 + t] = partials[t % gridDim.x];
        }""")
    kernel[16, 128](np.zeros(16, np.int32), out := np.zeros(2048, np.int32))
    np.testing.assert_array_equal(out, np.arange(2048) % 16)


def test_common_idioms():
    kernel = compile_cuda_kernel("""
        #include <array>
        #include <cuComplex.h>
        #include <cuda_fp16.h>
        struct Best { double value; bool flag; };
        struct __align__(16) Point { float x, y; };
        struct Bits { unsigned low : 8, high : 24; };
        __device__ void add(double* address, double value) {
          auto* bits = (unsigned long long*)address;
          unsigned long long old = *bits, assumed;
          do old = atomicCAS(bits, assumed = old, __double_as_longlong(value + __longlong_as_double(old)));
          while (assumed != old);
        }
        __global__ void k(double* total) {
          __shared__ Best best[64];
          __shared__ Point points[64];
          __shared__ Bits bits[64];
          __shared__ volatile half halves[64];
          const uint t = threadIdx.x;
          best[t].value = 1, best[t].flag = true, points[t].x = 2, points[t].y = 0, bits[t].low = 3, bits[t].high = 0;
          halves[t] = half(4);
          __syncthreads();
          const Best b = best[63 - t];
          const Point p = points[63 - t];
          const half h = halves[63 - t];
          int* heap_values = new int[2]{5, int(t)};
          std::array<std::pair<int, float>, 1> pairs{{{heap_values[0], max(-1.0f, 6)}}};
          delete[] heap_values;
          double sum = b.value + p.x + bits[63 - t].low + float(h) + pairs[0].first + pairs[0].second;
          for (int length : {3, 4}) sum += cuCabsf(cuCmulf(make_cuComplex(0, length), make_cuComplex(0, 1)));
          add(total, sum);
        }""")
    kernel[3, 64](total := np.zeros(1))
    assert total == 28 * 192


def test_128_bit_products(rng):
    kernel = compile_cuda_kernel("""__global__ void k(unsigned long long* x) {
          unsigned long long& value = x[threadIdx.x];
          const unsigned __int128 square = (unsigned __int128)value * value;
          value = (square * value + square) >> 64;
        }""")
    x = rng.integers(2**64, size=70, dtype=np.uint64)
    expected = [(value**3 + value**2 >> 64) % 2**64 for value in x.tolist()]
    kernel[1, 70](x)
    assert x.tolist() == expected
