"""Long runs leak no memory. KILN_PROGRAMS sets the number of compilations."""

import os

from helpers import requires_host, run_python

pytestmark = requires_host

PREAMBLE = """
import ctypes, numpy as np, kiln

class Usage(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "arena b c d mapped f g used i j".split()]

def measure_memory():
    (mallinfo := ctypes.CDLL(None).mallinfo2).restype = Usage
    return mallinfo().used + mallinfo().mapped, len(open("/proc/self/maps").readlines())

def print_memory_growth(run_iteration, warm_up_count, count):
    for i in range(warm_up_count):
        run_iteration(i)
    initial_usage = measure_memory()
    for i in range(warm_up_count, warm_up_count + count):
        run_iteration(i)
    print(*np.subtract(measure_memory(), initial_usage))

x, y, large_array = np.ones(8, "float32"), np.ones(8, "float32"), np.ones(20000, "float32")
"""


def test_repeated_launches_do_not_leak(tmp_path):
    script = """
        kernel = kiln.parse("def k(x, y): y[:] = x - kiln.mean(x)")
        def run_iteration(i):
            kernel(x, y)
            if i % 100 == 0:
                kernel(large_array, kiln.ops.softmax(large_array))
                try:
                    kernel(x, large_array)
                except kiln.KernelError:
                    pass
        print_memory_growth(run_iteration, 10_000, 1_000_000)
    """
    heap_growth_bytes, mapping_growth = map(int, run_python(tmp_path, script, PREAMBLE).split())
    assert heap_growth_bytes < 100_000
    assert mapping_growth < 5


def test_repeated_compilations_do_not_leak(tmp_path):
    count = int(os.environ.get("KILN_PROGRAMS", "60"))
    script = f"""
        def run_iteration(i):
            if i % 10 == 0:
                program = kiln.Program("__global__ void k(float* y) {{ y[threadIdx.x] = %d; }}" % i)
                kiln.link(program.compile()).get_kernel("k")[1, 8](y)
            else:
                kiln.parse("def k(x, y): y[:] = x * %d" % i)(x, y)
            assert (y == i).all()
        print_memory_growth(run_iteration, 21, {count})
    """
    heap_growth_bytes, mapping_growth = map(int, run_python(tmp_path, script, PREAMBLE, KILN_CACHE_MB="0").split())
    assert heap_growth_bytes < 100_000
    assert mapping_growth < 10


def test_broadcast_matmul_operand_is_not_copied_per_batch(tmp_path):
    script = """
        for a in np.ones((512, 512), "float32", "F"), np.ones((512, 512), "float16"):
            b = np.ones((1000, 512, 5), a.dtype)
            assert (kiln.ops.matmul(a, b) == 512).all()
        print(*[line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line])
        """
    assert int(run_python(tmp_path, script, KILN_NUM_THREADS="2")) < 500_000
