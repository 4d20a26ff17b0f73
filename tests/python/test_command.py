"""Tests of the `kiln` command-line interface."""

import io
import json
import os
import platform
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from helpers import COMMAND, COMPILED_DEVICE, DTYPES, ROOT, requires_host, run_command, sample_array
from softmax import compute_reference

import kiln

SOFTMAX_PATH = ROOT / "examples" / "kernels" / "softmax.py"
KERNELS = """SCALE = 3

def race(y):
    y[0] = kiln.block_idx()

def scale(x, y, k=SCALE, mode: kiln.ConstExpr = "times"):
    for i in range(x.shape[0]):
        y[i] = x[i] * k if mode == "times" else x[i] + k

def count(x):
    assert x[0] == 0
    x[0] += 1

def declared(x: kiln.Var[("n",), "int32", "inout"]):
    x[:] = 7

def copy(x, y):
    y[...] = x
"""


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.py").write_text(KERNELS)
    np.save("x.npy", np.arange(4, dtype="f"))
    return tmp_path


@pytest.mark.parametrize(
    "name", ["cpu", "cuda-sim", "npu-sim", "interpreter"] if COMPILED_DEVICE == "cpu" else [COMPILED_DEVICE]
)
def test_run_from_source_and_from_module(name, rng):
    x = rng.standard_normal((40, 98), "f")
    np.save("x.npy", x)
    run_command("run", SOFTMAX_PATH, "x.npy", "float32:40x98", "[4, 104]", "--grid", 3, "--device", name, "-o", "a.npy")
    run_command("compile", SOFTMAX_PATH, "float32:1x98", "float32:1x98", "TILE", "--target", name, "-o", "m.kiln")
    run_command("run", "m.kiln", "y=float32:40x98:F", "x=x.npy", "-g", 3, "-o", "y=b.npy")
    np.testing.assert_allclose([np.load("a.npy"), np.load("b.npy")], [compute_reference(x)] * 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "0.0 3.0 6.0 9.0"),
        (["-inf", 'mode="plus"'], "-inf -inf -inf -inf"),
        (["-0.5"], "-0.0 -0.5 -1.0 -1.5"),
        (['mode="plus"', "k=SCALE + 1"], "4.0 5.0 6.0 7.0"),
    ],
)
def test_run_without_output_prints_and_modifies_no_file(arguments, expected):
    assert run_command("run", "k.py", "-k", "scale", "x.npy", "x.npy", *arguments) == f"y = [{expected}]\n"
    np.testing.assert_array_equal(np.load("x.npy"), [0, 1, 2, 3])


@requires_host
def test_stats_and_trace_options(work_directory):
    arguments = [
        "float32:10x98:random",
        "float32:10x98",
        "-d",
        "npu-sim",
        "--stats",
        "--trace",
        "t.json",
        "-o",
        "y.npy",
    ]
    assert "load_nbytes: 3920\n" in run_command("run", SOFTMAX_PATH, *arguments)
    assert json.loads((work_directory / "t.json").read_text())["traceEvents"]


def test_cuda_with_defines_headers_and_linked_unit(work_directory):
    (work_directory / "twice.h").write_text("__device__ int twice(int);")
    (work_directory / "a.cu").write_text(
        '#include "twice.h"\n__global__ void k(int* y, int n) { y[threadIdx.x] = twice(n) + B; }'
    )
    (work_directory / "b.cu").write_text("__device__ int twice(int x) { return 2 * x; }")
    assert run_command("run", "a.cu", "--link", "b.cu", "-DB=1", "int32:3", 5, "--block", 2) == "y = [11 11 0]\n"
    run_command("compile", "a.cu", "--link", "b.cu", "-D", "B", "-o", "m.kiln")
    assert run_command("run", "m.kiln", "int32:2", 2, "-b", 2) == "y = [5 5]\n"
    assert "needs --block" in run_command("run", "m.kiln", "int32:2", 2, exit_code=2)


@requires_host
def test_schedule_file(work_directory):
    arguments = ["k.py", "-k", "scale", "x.npy", "float32:4", "--schedule", "steps"]
    (work_directory / "steps").write_text('outer, inner = s.split("i", factor=2)  # Pairs.\ns.parallelize(outer)\n')
    assert 'bind="cpu"' in run_command("compile", *arguments, "--emit", "kernel")
    assert run_command("run", *arguments) == "y = [0.0 3.0 6.0 9.0]\n"
    for text, message in [
        ('s.split("j", 2)', "steps:1:1: note: the primitive is called here"),
        ("s.split(i, 2)", "put the name of a loop or tensor in quotes"),
        ('s.split("i")', "needs a value for `factor`"),
        ('s.split("i", "2")', "must be an integer"),
        ('s.twist("i")', "unknown schedule primitive `twist`"),
        ('a, b, c = s.split("i", 2)', "cannot unpack 2 values into 3 names"),
        ("import os", "a schedule script may contain only lines"),
    ]:
        (work_directory / "steps").write_text(text)
        assert message in run_command("run", *arguments, exit_code=3)


@pytest.mark.parametrize(
    ("command_line", "exit_code", "message"),
    [
        ("run k.py -k scale x.npy float32:3", 1, "k.py:8:"),
        ("run k.py -k race int32:1 -g 2 --check -d cpu", 1, "race"),
        ("", 2, "subcommand is required"),
        ("walk", 2, "there is no command `walk`"),
        ("run k.py x.npy x.npy --fast", 2, "--fast"),
        ("run missing.py", 2, "No such file"),
        ("run k.py x.npy missing.npy", 2, "No such file"),
        ("run k.py x.npy", 2, "needs a value for `y`"),
        ("run k.py x.npy float:4", 2, "not a valid array specification such as float32:256x98"),
        ("run k.py x.npy x.npy -g 1,a", 2, "one to three integers"),
        ("run k.py x.npy x.npy -d abacus", 2, "unknown device"),
        ("run k.py x.npy x.npy -o z=z.npy", 2, "`copy` writes y"),
        ("run k.py x.npy x.npy -o nowhere/y.npy", 2, "cannot write"),
        ("run k.py x.npy x.npy --trace t.json", 2, "does not record a trace"),
        ("run k.py -k other", 2, "its functions are race, scale"),
        ("run k.py x.npy x.npy -o ./k.py", 2, "would replace k.py"),
        ("run k.py x.npy x.npy -o x=a.npy -o y=./a.npy", 2, "repeats an array or a file"),
        ("run k.py x.npy other", 2, "not an .npy file, an array such as float32:256x98, or a constant"),
        ("compile k.py x.npy x.npy -o x.npy", 2, "writes no arrays"),
        ("compile k.py x.npy x.npy", 2, "specify an output"),
        ("compile k.py x.npy x.npy -o k.py", 2, "would replace"),
        ("compile k.py x.npy x.npy --emit other", 2, "the stages are kernel, "),
        ("run k.py -k scale 1 2", 3, "k.py:7:"),
    ],
)
def test_exit_code_identifies_failure_kind(command_line, exit_code, message):
    assert message in run_command(*command_line.split(), exit_code=exit_code)


@pytest.mark.parametrize("name", ["run", "compile", "bench", "devices", "cache", "serve"])
def test_help(name):
    assert f"\n  {name} " in run_command("--help")
    assert f"kiln {name} [OPTIONS]" in run_command(name, "--help")


@requires_host
def test_emit_prints_each_stage():
    arguments = ["compile", SOFTMAX_PATH, "float32:9x98", "float32:9x98"]
    stages = run_command(*arguments, "--emit", "list").split()
    assert {"kernel", "lower_tiles", "simplify-2", "source", "llvm", "assembly"} <= {*stages}
    for options, expected in [
        ("--emit lower_tiles", "def softmax("),
        ("--emit llvm", "define "),
        ("--emit assembly", "kiln_softmax:"),
        ("--emit source -d cuda", "__global__"),
        ("--emit ptx -d sm_80", ".target sm_80"),
        ("--emit source -d npu-sim", "def softmax("),
    ]:
        assert expected in run_command(*arguments, *options.split())
    assert "x[...] = " in run_command("compile", "k.py", "-k", "declared", "--emit", "kernel")


@requires_host
def test_compile_allocates_no_arrays_and_overwrites_no_foreign_file(work_directory):
    arguments = ["compile", "k.py", *["float32:1000000x1000000"] * 2]
    (work_directory / "mine.h").write_text("mine")
    assert "which Kiln did not write" in run_command(*arguments, "-o", "mine.o", exit_code=2)
    run_command(*arguments, "-d", "npu-sim", "-o", "m.kiln")
    assert "already compiled" in run_command("compile", "m.kiln", "-d", "cpu", "-o", "other.kiln", exit_code=2)
    assert "has no checker" in run_command("run", "m.kiln", "float32:1x1", "float32:1x1", "--check", exit_code=2)
    assert sorted(os.listdir()) == ["k.py", "m.kiln", "mine.h", "x.npy"]


def test_bench_restores_updated_arrays():
    assert "a call, the median of" in run_command("bench", "k.py", "-k", "count", "int32:1", "--seconds", 0.01)


def test_devices_version_and_cache(work_directory):
    assert run_command("devices").startswith("cpu ")
    assert run_command("--version") == f"kiln {kiln.__version__}\n"
    options = {"env": os.environ | {"KILN_CACHE_DIR": str(work_directory)}}
    run_command("run", "k.py", "x.npy", "x.npy", "-d", "cpu", **options)
    assert f"{work_directory}: 1 entry" in run_command("cache", **options)
    assert "removed 1 entry" in run_command("cache", "clear", **options)
    assert "0 entries" in run_command("cache", "show", **options)
    assert (work_directory / "k.py").exists()


@pytest.mark.parametrize(
    "contents",
    [
        KERNELS.replace("\n", "\r\n").encode(),
        KERNELS.replace("\n", "\r").encode(),
        KERNELS.encode("utf-8-sig"),
        KERNELS.replace("    ", "\t").rstrip().encode(),
        ("# caf\xe9\n" + KERNELS).encode("latin-1"),
    ],
    ids=["crlf", "cr", "bom", "tabs", "latin-1"],
)
def test_kernel_file_encodings_and_line_endings(work_directory, contents):
    (work_directory / "k.py").write_bytes(contents)
    assert run_command("run", "k.py", "-k", "scale", "x.npy", "float32:4") == "y = [0.0 3.0 6.0 9.0]\n"


@pytest.mark.parametrize("name", ["k.py", "k.cu"])
def test_utf_16_source_is_diagnosed(work_directory, name):
    (work_directory / name).write_text(KERNELS, "utf-16")
    assert "UTF-16" in run_command("run", name, exit_code=3)


def encode_npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.mark.parametrize("dtype", DTYPES)
def test_npy_files_of_each_version_order_and_byte_order(work_directory, rng, dtype):
    x = sample_array(rng, (3, 5), dtype)
    byte_swapped = x if dtype == "bfloat16" else x.astype(x.dtype.newbyteorder())
    for contents in (
        encode_npy(x, (1, 0)).replace(b"(3, 5), }  ", b"(3L, 5L), }"),
        encode_npy(np.asfortranarray(x), (2, 0)),
        encode_npy(byte_swapped, (3, 0)),
    ):
        (work_directory / "x.npy").write_bytes(contents)
        run_command("run", "k.py", "x.npy:bfloat16" if dtype == "bfloat16" else "x.npy", f"{dtype}:3x5", "-o", "y.npy")
        assert (work_directory / "y.npy").read_bytes() == encode_npy(x)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,) * 8])
def test_npy_files_of_edge_case_shapes(work_directory, shape):
    np.save("x.npy", np.ones(shape, ml_dtypes.bfloat16))
    run_command("run", "k.py", "x.npy:bfloat16", "float32:" + "x".join(map(str, shape)), "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.ones(shape, "f"), strict=True)


VALID_NPY = encode_npy(np.zeros(4, "f"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is not an .npy file"),
        (b"1.0,2.0\n", "is not an .npy file"),
        (b"PK\3\4", "is an .npz archive"),
        (VALID_NPY[:-1], "is truncated: it lacks 1 byte"),
        (VALID_NPY[:40], "is truncated"),
        (VALID_NPY.replace(b"NUMPY\1", b"NUMPY\4"), "has version 4"),
        (VALID_NPY.replace(b"(4,)", b"(-4)"), "is corrupt: its header has no `shape`"),
        (VALID_NPY.replace(b"(4,), }" + b" " * 32, b"(99999999999999999,99999999999999999),}"), "is truncated"),
        (encode_npy(np.zeros(4, "c8")), "holds the dtype '<c8'"),
        (encode_npy(np.zeros(4, "f,f")), "holds records"),
        (encode_npy(np.array([None])), "holds the dtype '|O'"),
        (encode_npy(np.zeros((1,) * 9)), "has 9 axes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_npy_file_is_rejected_with_cause(work_directory, contents, message):
    (work_directory / "x.npy").write_bytes(contents)
    assert f"x.npy {message}" in run_command("run", "k.py", "x.npy", "float32:4", exit_code=2)


AOT_KERNELS = """
def pick(x, y, linux, scale: kiln.float16, grid: kiln.ConstExpr = "*/"):
    for i in range(x.shape[0]):
        y[i] = x[i] * scale + x[linux]  # "quoted" \\\\

def rank(y):
    y[kiln.block_idx() * kiln.block_dim() + kiln.thread_idx()] = kiln.thread_idx()

def synchronize(y):
    kiln.sync_threads()
"""
C_CALLER = r"""
#include <stdio.h>
#include "pick.h"
#include "rank.h"

int main(void) {
  float x[] = {1, 2, 3, 4}, y[4] = {0};
  const int64_t four[] = {4}, two[] = {2}, back[] = {-4};
  const kiln_array in = {x, KILN_FLOAT32, 1, four}, out = {y, KILN_FLOAT32, 1, four};
  const kiln_array reversed = {x + 3, KILN_FLOAT32, 1, four, back}, shorter = {y, KILN_FLOAT32, 1, two};
  const kiln_array integers = {x, KILN_INT32, 1, four};
  kiln_grid grid = kiln_blocks(1, 1, 1);
#define SHOW(call) { int s = call; \
  printf("%d %g %g %g %g %s\n", s, y[0], y[1], y[2], y[3], s ? kiln_last_error() : ""); }
  SHOW(pick(grid, &in, &out, 1, 0.5f))
  SHOW(pick(grid, &reversed, &out, 0, 2))
  SHOW(pick(grid, &integers, &out, 0, 2))
  SHOW(pick(grid, &out, &out, 0, 2))
  SHOW(pick(grid, &in, &shorter, 0, 2))
  const kiln_grid threads = {{2, 1, 1}, {2, 1, 1}, 0};
  SHOW(thread_rank(threads, &out))
}
"""


@requires_host
@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("cc"), reason="needs x86-64 and a C compiler")
def test_object_files_link_without_the_compiler(work_directory):
    (work_directory / "ahead.py").write_text(AOT_KERNELS)
    (work_directory / "main.c").write_text(C_CALLER)
    run_command("compile", "ahead.py", "-k", "pick", "float32:4", "float32:4", 0, 1.0, "-o", "pick.o")
    run_command(
        "compile", "ahead.py", "-k", "rank", "float32:4", "-d", "x86-64", "--symbol", "thread_rank", "-o", "rank.o"
    )
    assert "save a module" in run_command("compile", "ahead.py", "float32:4", "-o", "other.o", exit_code=3)
    library = next(COMMAND.parents[1].glob("**/libkiln_runtime.so"))
    subprocess.run(
        [
            "cc",
            "-Wall",
            "-Werror",
            f"-I{ROOT}/include",
            "main.c",
            "pick.o",
            "rank.o",
            library,
            f"-Wl,-rpath,{library.parent}",
            "-lm",
        ],
        check=True,
    )
    assert "libkiln.so" not in subprocess.check_output(["ldd", "a.out"], text=True)
    assert b"4llvm" not in library.read_bytes()
    output = subprocess.check_output(["./a.out"], text=True)
    assert output.startswith("0 2.5 3 3.5 4 \n0 12 10 8 6 \n2 12 10 8 6 ahead.py:2:")
    assert "which arrays are the same view" in output
    assert "ahead.py:4:" in output.partition("\n1 ")[2]
    assert output.endswith("0 0 1 0 1 \n")


def test_extensions_ignore_case_and_paths_may_contain_equals_sign(work_directory):
    Path("lr=0.1").mkdir()
    Path("increment.CU").write_text("__global__ void increment(float* y) { y[threadIdx.x] += 1; }")
    run_command("run", "increment.CU", "float32:4", "--block", 4, "-o", "lr=0.1/y.NPY")
    run_command("run", "increment.CU", "lr=0.1/y.NPY", "--block", 4, "-o", "y=lr=0.1/z.npy")
    assert np.load("lr=0.1/z.npy").tolist() == [2] * 4
    message = run_command("run", "increment.CU", "float32:4", "--block", 4, "-o", "lr=1.npy", exit_code=2)
    assert "pass ./lr=1.npy" in message


def test_bfloat16_in_a_file_must_be_declared(work_directory):
    Path("widen.py").write_text("def widen(x, y): y[:] = x")
    np.save("void.npy", np.zeros(2, "V2"))
    np.save("half.npy", np.zeros(2, "float16"))
    np.save("x.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    assert "void.npy:bfloat16" in run_command("run", "widen.py", "void.npy", "float32:2", exit_code=2)
    assert "holds float16, not bfloat16" in run_command(
        "run", "widen.py", "half.npy:bfloat16", "float32:2", exit_code=2
    )
    run_command("run", "widen.py", "x=x.npy:bfloat16", "y=float32:2", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [1.5, -2]
