"""Selection of the NVRTC and nvJitLink libraries, and the source text that Kiln passes to them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, run_python

import kiln

KERNEL = "__global__ void fill_ones(float* y) { y[threadIdx.x] = 1; }\n"
LIBRARIES = [path for directory in sys.path for path in Path(directory).glob("nvidia/cu13/lib/libnv*.so*")]
C_COMPILER = shutil.which("clang-22") or shutil.which("cc")


def compile_image(source):
    return kiln.link(kiln.Program(source).compile(target="sm_90")).image


@pytest.mark.parametrize("header", ["stdio.h", "cstdio", "stdint.h", "math.h"])
def test_standard_headers(header):
    assert b"fill_ones" in compile_image(f"#include <{header}>\n{KERNEL}")


@pytest.mark.parametrize(
    "host_code",
    [
        "template <class T> T add_one(T x) { return x + 1; }",
        "template <class T>\nrequires(sizeof(T) > 1) static T add_one(T x) { return x + 1; }",
        "template <class T> T add_one(T x) { return x + 1; }\ntemplate int add_one<int>(int);",
        "template <class T> T add_one(T x) { return x + 1; }\ntemplate <> int add_one(int x) { return x; }",
        "template <class T> __global__ void k(T* y) {}\ntemplate <class T> void launch(T* y) { k<<<1, 32>>>(y); }",
        "template <class T> struct S { template <class U> U f(U); template <class U> U g(U x) { return x; } };\n"
        "template <class T> template <class U> U S<T>::f(U x) { return x; }",
        "int add_one(auto x) { return x + 1; }",
        'extern "C" int add_one(int x) { return x + 1; }',
        "[[nodiscard]] [[deprecated]] int add_one(int x) { return x + 1; }",
    ],
)
def test_host_function_is_stripped(host_code):
    assert b"_Z9fill_onesPf" in compile_image(f"{host_code}\n{KERNEL}")
    assert b"_Z9fill_onesPf" in compile_image(f"{KERNEL}{host_code}")


def build_stub(path, definitions):
    """Builds a library with every function that Kiln looks up. Functions not in `definitions` trap."""
    header = (ROOT / "src/jit/nvidia/toolkit.h").read_text()
    names = [line.split(",")[1].strip() for line in header.splitlines() if line.startswith("  F(")]
    source = "".join(f"int {name}{definitions.get(name, '(void) { __builtin_trap(); }')}\n" for name in names)
    subprocess.run([C_COMPILER, "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)


@pytest.mark.skipif(not LIBRARIES or not C_COMPILER, reason="needs the wheels of CUDA 13 and a C compiler")
@pytest.mark.parametrize("has_newer", [False, True])
@pytest.mark.parametrize(
    ("library", "message"), [("libnvrtc.so.13", "that supports sm_90"), ("libnvJitLink.so.13", "or later")]
)
def test_unsuitable_library_is_skipped(tmp_path, library, message, has_newer):
    for directory in ("lib64", "lib"):
        (tmp_path / directory).mkdir()
    for path in LIBRARIES:
        if has_newer or path.name != library:
            (tmp_path / "lib" / path.name).symlink_to(path)
    version = "(int* major, int* minor) { *major = 13; *minor = 0; return 0; }"
    definitions = {
        "nvrtcVersion": version,
        "nvJitLinkVersion": version,
        "nvrtcGetNumSupportedArchs": "(int* count) { *count = 1; return 0; }",
        "nvrtcGetSupportedArchs": "(int* versions) { *versions = 75; return 0; }",
    }
    build_stub(tmp_path / "lib64" / library, definitions)
    script = f"""
        try:
            print(kiln.link(kiln.Program({KERNEL!r}).compile(target="sm_90")).image[1:4])
        except kiln.CompileError as error:
            print(error)
    """
    output = run_python(tmp_path, script, KILN_CUDA_PATH=str(tmp_path), KILN_CACHE_DIR=str(tmp_path / "cache"))
    assert "ELF" in output if has_newer else message in output and "(only 13.0)" in output
