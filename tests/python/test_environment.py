"""The process environment: small stacks, non-UTF-8 paths, edited source files and the thread count."""

import ctypes.util
import importlib
import os
import runpy
import sys

import numpy as np
import pytest
from helpers import COMMAND, requires_host, run_python

import kiln

pytestmark = requires_host


def test_compile_and_launch_on_small_stack(tmp_path):
    script = """
        import threading

        @kiln.jit
        def scale(x):
            for i in range(len(x)):
                x[i] *= 2
            print(x[0])

        def run():
            x = np.ones((100, 64), "float32")
            print(round(kiln.ops.attention(x, x, x).sum()))
            schedule = kiln.Schedule(scale.specialize(x[0]))
            schedule.split("i", 8)
            kiln.build(schedule.func()).save(__file__ + ".kiln")
            kiln.load(__file__ + ".kiln").get_kernel("scale")(x[0])
            source = "__device__ int f(int n) { volatile int a[64]; a[0] = n; return f(n + 1) + a[0]; }"
            program = kiln.Program(source + "__global__ void k(int* y) { *y = f(0); }")
            try:
                program.compile().get_kernel("k")[1, 1](np.zeros(1, "int32"))
            except kiln.KernelError as error:
                print(error.kind)

        threading.stack_size(64 << 10)
        (thread := threading.Thread(target=run)).start()
        thread.join()
    """
    assert run_python(tmp_path, script, KILN_CACHE_MB="0").split() == ["6400", "2.0", "stack-overflow"]


@pytest.fixture
def latin1_directory(tmp_path):
    directory = tmp_path / os.fsdecode(b"caf\xe9")
    directory.mkdir()
    return directory


def test_source_files_in_non_utf8_directory(latin1_directory):
    path = latin1_directory / "kernels.py"
    path.write_text(
        "import kiln\n@kiln.jit\ndef store(y, i):\n    y[i] = 1\n"
        "x = kiln.placeholder(2, 'float64')\ndouble = kiln.func([x, kiln.compute(2, lambda i: 2 * x[i])])"
    )
    namespace, y, doubled = runpy.run_path(str(path)), np.zeros(2), np.zeros(2)
    namespace["store"](y, 1)
    namespace["double"](y, doubled)
    assert doubled.tolist() == [0, 2]
    func = namespace["store"].specialize(y, 0)
    assert func.stages("cpu")
    assert func.source("cuda")
    kiln.build(func).save(latin1_directory / "store.kiln")
    (latin1_directory / "kiln").symlink_to(COMMAND)
    with kiln.connect([latin1_directory / "kiln", "serve"]) as remote:
        modules = kiln.load(latin1_directory / "store.kiln"), remote.load(latin1_directory / "store.kiln")
        parsed_kernel = kiln.parse("def store(y, i): y[i] = 1", file=path)
        for kernel in (func, parsed_kernel, *(module.get_kernel("store") for module in modules)):
            with pytest.raises(kiln.KernelError) as raised:
                kernel(y, 5)
            assert raised.value.file == str(path)


def test_cuda_headers_in_non_utf8_directory(latin1_directory):
    (latin1_directory / "value.h").write_text("constexpr int value = 7;")
    source = '#include "value.h"\n__global__ void k(int* y) { *y = value; }'
    program = kiln.Program(source, include_paths=latin1_directory, name=latin1_directory / "k.cu")
    kiln.link(program.compile()).save(latin1_directory / "k.kiln")
    kiln.load(latin1_directory / "k.kiln").get_kernel("k")[1, 1](y := np.zeros(1, np.int32))
    assert y == 7


def test_settings_with_non_utf8_directory(tmp_path, latin1_directory):
    script = """
        import os, sys
        directory = os.environ["KILN_CACHE_DIR"]
        sys.path.append(directory + "/site-packages")
        import kiln, numpy as np
        with open(directory + "/machine.json", "w") as file:
            file.write('{"cores": 2}')
        kernel = kiln.autotune([{"n": 3}])(kiln.parse("def k(y, n: kiln.ConstExpr): y[:] = n"))
        with kiln.Device("npu-sim", machine=file.name) as device:
            kernel(y := np.zeros(8, "float32"))
        device.save_trace(directory + "/trace.json")
        print(y[0], len(os.listdir(directory + "/tuning")))
    """
    assert run_python(tmp_path, script, imports="", KILN_CACHE_DIR=str(latin1_directory)) == "3.0 1\n"


FACTORY = """import kiln
def create():
    @kiln.jit
    def store(y):
        y[0] = 1
        y[1] = 1e999 * 0
    return store
"""


@pytest.fixture
def factory_module(tmp_path, monkeypatch):
    (tmp_path / "edited.py").write_text(FACTORY)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("edited")
    del sys.modules["edited"]


@pytest.mark.parametrize(
    "text",
    [FACTORY.replace("= 1\n", "= 99\n"), FACTORY.replace("store", "other"), "\n" + FACTORY, FACTORY + "(", "\n"],
    ids=["body", "name", "moved", "syntax-error", "truncated"],
)
def test_function_edited_after_import_is_rejected(factory_module, tmp_path, text):
    (tmp_path / "edited.py").write_text(text)
    with pytest.raises(kiln.CompileError, match="has changed since it was imported"):
        factory_module.create()


def test_unrelated_edit_after_import_is_accepted(factory_module, tmp_path):
    (tmp_path / "edited.py").write_text(FACTORY + "unrelated = 3\n")
    factory_module.create()(y := np.zeros(2))
    assert y[0] == 1


def test_function_name_is_checked_under_exec(tmp_path):
    (path := tmp_path / "script.py").write_text(FACTORY)
    namespace = {}
    exec(compile(FACTORY, path, "exec"), namespace)
    path.write_text(FACTORY.replace("store", "another"))
    with pytest.raises(kiln.CompileError, match="has changed since it was imported"):
        namespace["create"]()


def get_thread_count(tmp_path, prelude="", **environment):
    cleared_variables = {"KILN_NUM_THREADS": "", "OMP_NUM_THREADS": ""}
    return int(
        run_python(
            tmp_path, f"{prelude}\nimport kiln\nprint(kiln.thread_count())", "", **cleared_variables | environment
        )
    )


def test_omp_num_threads_lowers_the_thread_count(tmp_path):
    default_count = get_thread_count(tmp_path)
    for value, expected in {"1": 1, "1,4": 1, "2000": default_count, "0": default_count, "many": default_count}.items():
        assert get_thread_count(tmp_path, OMP_NUM_THREADS=value) == expected
    assert get_thread_count(tmp_path, OMP_NUM_THREADS="1", KILN_NUM_THREADS="3") == 3


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GCC's OpenMP runtime")
def test_workers_do_not_inherit_openmp_affinity(tmp_path):
    prelude = "import ctypes, os\ncores = os.sched_getaffinity(0)\nctypes.CDLL('libgomp.so.1')\n"
    assert get_thread_count(tmp_path, prelude, OMP_PROC_BIND="true") == get_thread_count(tmp_path)
    script = """
        assert len(os.sched_getaffinity(0)) == 1
        import kiln
        x, before = kiln.zeros(1 << 22), {*os.listdir("/proc/self/task")}
        x.fill(1)
        print([os.sched_getaffinity(int(worker)) == cores for worker in {*os.listdir("/proc/self/task")} - before])
    """
    assert run_python(tmp_path, script, prelude, OMP_PROC_BIND="true", KILN_NUM_THREADS="2") == "[True]\n"
