"""Kiln inside a Python process: threads, forks, signals and other libraries' arrays."""

import array
import ast
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import parse_kernel, requires_host, run_python

import kiln

pytestmark = requires_host


@kiln.jit
def scale(x, y, factor=2.0, *, tile: kiln.ConstExpr = 4):
    """Multiplies."""
    kiln.copy_out(kiln.copy_in(x, [0], [tile]) * factor, y, [0])


def test_calls_release_the_gil():
    flags = np.zeros(2, "int32")
    spin_kernel = parse_kernel("x", "kiln.atomic_add(x, 1, 1)\nwhile kiln.atomic_add(x, 0, 0) == 0:\n    pass")
    thread = threading.Thread(target=spin_kernel, args=[flags], daemon=True)
    thread.start()
    while flags[1] == 0:
        assert thread.is_alive()
    flags[0] = 1
    thread.join(30)
    assert not thread.is_alive()


def test_many_threads_compile_and_launch():
    kernel = parse_kernel("y, k: kiln.ConstExpr", "y[kiln.block_idx()] += k")

    def launch_repeatedly(k):
        y = np.zeros((64, 1000), "int32")
        for _ in range(50):
            kernel[64](y, k % 4)
        return (y == 50 * (k % 4)).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(launch_repeatedly, range(16)))


def test_forked_child_compiles_and_launches(tmp_path):
    output = run_python(tmp_path, """
        import os, threading
        kernel = kiln.parse("def f(y, k: kiln.ConstExpr): y[kiln.block_idx()] = k")
        def fill_and_check(k):
            y = np.zeros((64, 10000))
            kernel[64](y, k)
            return (y == k).all()
        compiling_thread = threading.Thread(target=lambda: [fill_and_check(k) for k in range(20)])
        compiling_thread.start()
        for k in range(5):
            if (child := os.fork()) == 0:
                os._exit(0 if fill_and_check(0) and fill_and_check(100 + k) else 1)
            print(os.waitpid(child, 0)[1])
    """, KILN_CACHE_MB="0")  # fmt: skip
    assert output.split() == ["0"] * 5


@pytest.mark.parametrize(
    ("body", "grid", "device"),
    [
        ("while y[0] == 0: pass", 1, "cpu"),
        ("while y[0] == 0: pass", 1, "interpreter"),
        ("while kiln.block_idx() == 1: y[0] += 1", 2, "cpu"),
        ("for i in range(2**60): y[i % 2] += 1", 1, "cpu"),
        ("kiln.atomic_add(y, 0, 1)", 2**47, "cpu"),
    ],
)
def test_sigint_interrupts_kernel(tmp_path, body, grid, device):
    output = run_python(tmp_path, f"""
        import os, signal, threading
        kernel = kiln.parse('def f(y):\\n    {body}')
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            kernel[{grid}](np.zeros(2))
        except KeyboardInterrupt:
            y = np.zeros(50000)
            kiln.parse("def f(y): y[:] = 1")(y)
            print(y.sum())
    """, KILN_DEVICE=device)  # fmt: skip
    assert output == "50000.0\n"


@pytest.mark.parametrize("expression", ["kiln.sum(kiln.sin(x))", "kiln.max(x * x)", "kiln.argmax(x)", "x @ x"])
def test_sigint_interrupts_long_reduction(tmp_path, expression):
    output = run_python(tmp_path, f"""
        import os, signal, threading
        kernel = kiln.parse('import kiln\\ndef f(x, y):\\n    y[0] = {expression}')
        y = np.zeros(1, "float32")
        kernel(np.broadcast_to(np.float32(1), 2**28 + 1), y)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            kernel(np.broadcast_to(np.float32(1), 2**44), y)
        except KeyboardInterrupt:
            print("interrupted")
    """, KILN_DEVICE="cpu")  # fmt: skip
    assert output == "interrupted\n"


class DLPackOnlyArray:
    def __init__(self, wrapped):
        self.wrapped = wrapped

    def __dlpack__(self, **options):
        return self.wrapped.__dlpack__(**options)


def test_dlpack_without_a_copy():
    x, y = np.arange(8.0), np.zeros(4, "f")
    x.flags.writeable = False
    scale(DLPackOnlyArray(x[::-2]), DLPackOnlyArray(y))
    assert y.tolist() == [14, 10, 6, 2]
    with pytest.raises(kiln.LaunchError, match="read-only"):
        scale(y, DLPackOnlyArray(x))


def test_buffer_protocol_arguments():
    y = array.array("f", [0] * 4)
    scale(b"\x01\x02\x03", memoryview(y)[::-1])
    assert y.tolist() == [0, 6, 4, 2]
    y.append(1)


def test_func_prints_pickles_and_runs():
    x, y = np.ones(4, "f"), np.zeros(4, "f")
    func = scale.specialize(x, y, tile=3)
    assert "kiln.copy_in(x, (0,), (3,)" in str(func)
    assert 'extern "C" bool kiln_scale' in func.source() == func.source("cpu")
    for variant in (func, pickle.loads(pickle.dumps(func))):
        variant(x, y, 5, tile=3)
        assert y.tolist() == [5, 5, 5, 0]
        variant(x[:1], y=y)
        assert y.tolist() == [2, 0, 0, 0]
        with pytest.raises(kiln.LaunchError, match="specialised with `tile` = 3, but got 2"):
            variant(x, y, tile=2)
        with pytest.raises(kiln.LaunchError, match="`x` must be an array of float32"):
            variant(x.astype("d"), y)


def test_kernel_preserves_function_metadata():
    assert (scale.__name__, scale.__doc__) == ("scale", "Multiplies.")
    assert pickle.loads(pickle.dumps(scale)) is scale


def test_devices_nest():
    with kiln.Device("interpreter"):
        with kiln.Device("cpu"):
            assert kiln.Device.current().name == "cpu"
        assert kiln.Device.current().name == "interpreter"
    with pytest.raises(kiln.LaunchError, match='unknown device "tpu"'):
        kiln.Device("tpu")


def test_benchmark():
    calls = []
    timing = kiln.benchmark(lambda: calls.append(1), seconds=0.01)
    assert 0 < timing.min <= timing.median <= timing.max
    assert timing.calls == len(calls) - 1


def test_host_helpers():
    assert [kiln.ceildiv(a, 4) for a in (-5, 0, 1, 4, 5)] == [-1, 0, 1, 1, 2]
    assert [kiln.next_power_of_2(n) for n in (0, 1, 5, 64)] == [1, 1, 8, 64]
    with pytest.raises(kiln.Error, match="only works inside"):
        kiln.block_idx()


def test_stubs_declare_every_name():
    stubs = ast.parse(Path(kiln.language.__file__).with_suffix(".pyi").read_text())
    declared_names = {
        node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "") for node in stubs.body
    }
    assert set(kiln.language.__all__) <= declared_names


@pytest.mark.parametrize("setting", ["KILN_NUM_THREADS", "KILN_CPU", "KILN_DEVICE", "KILN_CACHE_MB"])
def test_invalid_environment_variable_is_rejected(tmp_path, setting):
    script = "try: kiln.parse('def f(y): y[0] = 1')(np.ones(1))\nexcept kiln.LaunchError as error: print(error)"
    assert '"fast"' in run_python(tmp_path, script, **{setting: "fast"})


@requires_host
@pytest.mark.parametrize("body", ["while x[0] == 0: pass", "x[0] = 0"])
def test_python_may_exit_while_a_daemon_thread_launches(tmp_path, body):
    script = f"""
        import threading, time
        kernel = kiln.parse("def f(x):\\n    {body}")
        kernel(np.ones(1))

        def launch_forever():
            while True:
                kernel(np.zeros(1))

        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        threading.Thread(target=launch_forever, daemon=True).start()
        time.slow = Slow()
        print("done")
    """
    assert run_python(tmp_path, script) == "done\n"
