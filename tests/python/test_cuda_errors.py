"""Errors from compiling, linking and launching CUDA C++."""

import numpy as np
import pytest
from helpers import compile_cuda_kernel, find_line_number, requires_host

import kiln


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        (
            "\n__global__ void k(float* x) {\n  x[0] = misspelt; // <-\n}",
            "cuda-error",
            "undeclared identifier 'misspelt'",
        ),
        ("\n#include <absent/sort.h> // <-", "cuda-error", "'absent/sort.h' file not found"),
        ("int f();\n__global__ void k() { f(); } // <-", "cuda-error", "__host__ function"),
        ("__global__ void k(short* x) {\n  atomicAdd(x, 1); // <-\n}", "cuda-error", "no matching function"),
        (
            "#include <cooperative_groups.h>\nusing namespace cooperative_groups;\n"
            "__global__ void k() { tiled_partition<24>(this_thread_block()); } // <-",
            "cuda-error",
            "a power of two",
        ),
        ('__global__ void k() {\r\n  asm volatile("tcgen05.fence;"); // <-\r\n}', "inline-ptx", "PTX"),
        (
            "extern __device__ float f(float*);  // <-\n__global__ void k(float* x) { f(x); }",
            "undefined-symbol",
            r"float f\(float \*\)",
        ),
        (
            "namespace n { extern __device__ int v; } // <-\n__global__ void k() { n::v = 1; }",
            "undefined-symbol",
            "int n::v",
        ),
        (
            "__device__ void f(int n) {\n  __syncthreads(); // <-\n  if (n) f(n - 1);\n}\n"
            "__global__ void k() { f(3); }",
            "unsupported-call",
            "recursive",
        ),
    ],
)
@requires_host
def test_compile_error_reports_line(source, kind, message):
    with pytest.raises(kiln.CompileError, match=message) as raised:
        kiln.link(kiln.Program(source, name="mine.cu").compile()).get_kernel("k")[1, 1]()
    assert (raised.value.kind, raised.value.file, raised.value.line) == (
        kind,
        "mine.cu",
        find_line_number(source, "<-"),
    )


def test_template_error_reports_header_file(tmp_path):
    (tmp_path / "bad.h").write_text("\ntemplate <class T> __global__ void k(T* x) { x->member = 1; }")
    module = kiln.link(kiln.Program('#include "bad.h"', include_paths=tmp_path).compile())
    (tmp_path / "bad.h").unlink()
    with pytest.raises(kiln.CompileError, match="not a structure") as raised:
        module.get_kernel("k<int>")
    assert (raised.value.file, raised.value.line) == (str(tmp_path / "bad.h"), 2)


@pytest.mark.parametrize(
    ("declaration", "definition", "kind", "message"),
    [
        ("float f(float)", "float f(int)", "mismatched-symbol", r"`float f\(float\)`.*`float f\(int\)`"),
        ("float f(float)", "int f(float)", "mismatched-symbol", r"`int f\(float\)`"),
        ("float f(float)", 'extern "C" __device__ float f(float)', "mismatched-symbol", 'extern "C"'),
        ("float f(float) { return 1; }", "float f(float)", "duplicate-symbol", r"`float f\(float\)` is defined twice"),
    ],
)
def test_link_rejects_mismatched_or_duplicate_symbol(declaration, definition, kind, message):
    caller = kiln.Program(f"__device__ {declaration};\n__global__ void k(float* x) {{ *x = f(1); }}").compile()
    callee = kiln.Program(f"{'' if 'extern' in definition else '__device__'} {definition} {{ return 0; }}").compile()
    with pytest.raises(kiln.CompileError, match=message) as raised:
        kiln.link(caller, callee)
    assert raised.value.kind == kind


@pytest.mark.parametrize("name", ["absent", "t", "t<nothing>", "helper", "", "t<int>; int x", "t<int>\n#error", "a\0b"])
def test_unknown_kernel_name_is_rejected(name):
    source = "__global__ void k() {}\ntemplate <class T> __global__ void t() {}\n__device__ void helper() {}"
    with pytest.raises(kiln.CompileError, match="the module has k") as raised:
        compile_cuda_kernel(source, name)
    assert raised.value.kind == "no-kernel"


def test_overloaded_kernels_are_selected_by_mangled_name():
    source = "__global__ void k(int* x) { *x = 1; }\n__global__ void k(float* x) { *x = 2; }"
    with pytest.raises(kiln.CompileError, match="_Z1kPf for"):
        compile_cuda_kernel(source)
    compile_cuda_kernel(source, "_Z1kPf")[1, 1](x := np.zeros(1, "f"))
    assert x == 2


@pytest.mark.parametrize(
    "options", [{"defines": {"A B": 1}}, {"defines": {"A": "1\n#error"}}, {"include_paths": ["/no/such/directory"]}]
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(kiln.CompileError) as raised:
        kiln.Program("", **options).compile()
    assert raised.value.kind in ("bad-define", "bad-include-path")


def test_link_rejects_uncompiled_program():
    with pytest.raises(kiln.CompileError, match=r"Program\.compile"):
        kiln.link(kiln.Program(""))


X = np.zeros(8, "f")
READ_ONLY = np.frombuffer(bytes(32), "f")


@pytest.mark.parametrize(
    ("subscript", "arguments", "message"),
    [
        ((1, 1025), (X, X, 1), "1 to 1024"),
        ((1, (32, 32, 2)), (X, X, 1), "1 to 1024"),
        ((1, 0), (X, X, 1), "1 to 1024"),
        ((1, 513), (X, X, 1), r"__launch_bounds__\(512\)"),
        (((1, 65536), 1), (X, X, 1), "65535"),
        ((1, 1, 227 * 1024), (X, X, 1), "4000 static and 232448 dynamic"),
        ((1, 1, -1), (X, X, 1), "shared memory"),
        (1, (X, X, 1), r"k\[grid, block\]"),
        ((1, 1, 0, 0), (X, X, 1), "4 items"),
        ((1.5, 1), (X, X, 1), "must consist of integers"),
        ((1, 1), (X, X), "needs a value for `n`"),
        ((1, 1), (X, X, 1, 1), "takes 3 arguments"),
        ((1, 1), (X, X.astype("d"), 1), "`y` is `float \\*`, so its array must have float32, but it has float64"),
        ((1, 1), (X, X[::2], 1), "contiguous"),
        ((1, 1), (X, READ_ONLY, 1), "read-only"),
        ((1, 1), (X, X.ctypes.data, 1), "an array or a raw address"),
        ((1, 1), (X, X, 2**31), "cannot hold"),
        ((1, 1), (X, X, 1.5), "cannot hold"),
        ((1, 1), (X, X, X), "takes a number"),
    ],
)
@requires_host
def test_invalid_launch_is_rejected(subscript, arguments, message):
    kernel = compile_cuda_kernel("""
        __global__ void __launch_bounds__(512) k(float* x, float* y, int n) {
          __shared__ float values[1000];
          values[n] = x[0];
          __syncthreads();
          y[0] = values[1] + 1;
        }""")
    with pytest.raises(kiln.LaunchError, match=message):
        kernel[subscript](*arguments)
    assert not X.any()
    kernel[0, 1](X, X, 1)
    kernel[1, 1](READ_ONLY, y := np.zeros((2, 3), "f", "F"), 1.0)
    assert y[0, 0] == 1


def test_set_variable_rejects_invalid_arguments():
    module = kiln.link(kiln.Program("__constant__ float weights[2];").compile())
    for name, value, message in [
        ("other", [1], "has weights"),
        ("weights", [1, 2, 3], "8 bytes"),
        ("weights", np.ones(1), "float64"),
    ]:
        with pytest.raises(kiln.LaunchError, match=message):
            module.set_variable(name, value)


@pytest.mark.parametrize(
    "body",
    [
        "float big[200000]; big[n] = 1; *x = big[n / 2];",
        "*x = f<40>(*x);",
        "*x = " + "(" * 3000 + "1" + ")" * 3000 + ";",
    ],
    ids=["locals", "inlining", "brackets"],
)
@requires_host
def test_oversized_kernel_is_rejected(body):
    source = f"""
        template <int N> __device__ float f(float x) {{
          __syncthreads();
          if constexpr (N == 0) return x; else return f<N - 1>(x) * f<N - 1>(x + 1);
        }}
        __global__ void k(float* x, int n) {{ {body} }}"""
    with pytest.raises(kiln.CompileError):
        compile_cuda_kernel(source)[1, 32](X, 1)


@requires_host
def test_report_after_line_directive_quotes_physical_line():
    source = "// first\n// second\n#line 1\n__global__ void k(float* y) {\n  y[threadIdx.x + 1] = 1; // <-\n}"
    with kiln.Device("cpu", check=True), pytest.raises(kiln.KernelError, match="<-") as raised:
        compile_cuda_kernel(source)[1, 8](np.zeros(8, "f"))
    assert raised.value.line == find_line_number(source, "<-")
