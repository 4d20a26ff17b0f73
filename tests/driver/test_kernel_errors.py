"""Reporting of failed run-time checks to the host. The tests write the error records that a kernel would write."""

import ctypes

import pytest
from driver_helpers import ForeignArray, allocate_on_gpu, run_script

import kiln

ASSERTING_SOURCE = "def k(x, y, n):\n    assert n > 5, f'{n} is too few'\n    y[0] = x[0]"
# The layout, in 64-bit words, is defined in runtime/gpu/reports_abi.h.
Reporter = ctypes.c_long * 3
TRAP_OFFSET = 4098


@pytest.mark.parametrize("code", [226, 700, 702, 710, 714, 719, 721])
def test_fatal_errors_are_kernel_errors(fake, code):
    fake.inject_error("cuCtxSynchronize", code)
    with pytest.raises(kiln.KernelError, match="CUDA cannot be used again"):
        kiln.Device("cuda").synchronize()


def test_only_write_to_foreign_array_traps(fake):
    kernel = kiln.parse(ASSERTING_SOURCE)
    kiln_array = allocate_on_gpu(1)
    foreign_array = ForeignArray(allocate_on_gpu(1), None)
    for arguments, load_count, should_trap in (
        ((foreign_array, kiln_array), 1, 0),
        ((kiln_array, foreign_array), 1, 1),
        ((kiln_array, foreign_array), 0, 1),
    ):
        kernel(*arguments, 6)
        assert len(fake.take_calls("cuModuleLoad")) == load_count
        assert fake.get_newest_variable("kiln_reporter", Reporter)[2] == should_trap


def test_linked_function_traps_in_cuda_kernel(fake):
    func = kiln.parse("def check(n: kiln.int32):\n    assert n > 5").specialize(1)
    source = 'extern "C" __device__ void check(int);\n__global__ void k(float* y, int n) { check(n); *y = 1; }'
    kiln.link(kiln.Program(source).compile(), func).get_kernel("k")[1, 1](ForeignArray(allocate_on_gpu(1), None), 3)
    assert fake.get_newest_variable("kiln_reporter", Reporter)[2] == 1


def test_error_is_printed_before_trap_and_raised_after():
    stdout, stderr = run_script(f"""
        kiln.parse({ASSERTING_SOURCE!r})(allocate_on_gpu(1), ForeignArray(allocate_on_gpu(1), None), 3)
        reports, module, _ = fake.get_newest_variable("kiln_reporter", ctypes.c_long * 3)
        words = (ctypes.c_long * 13).from_address(reports + 8 * {TRAP_OFFSET})
        words[3:] = [module, 0, 2, 0, 0, 0, 0, 0, 1, 3]
        words[:2] = [1, 1]
        while words[2] == 0:
            time.sleep(0.01)
        print("trap", file=sys.stderr)
        fake.inject_error("cuStreamQuery", 719)
        try:
            kiln.Device("cuda").synchronize()
        except kiln.KernelError as error:
            print(error.kind, error.line, error)
    """)
    assert stdout.startswith("assertion-failed 2")
    assert stderr.endswith("\ntrap\n")
    for text in (stdout, stderr):
        assert all(part in text for part in ("3 is too few", "block 2", "check=True"))


def test_checking_device_raises_at_launch_and_stays_usable(fake):
    kernel, x, y = kiln.parse(ASSERTING_SOURCE), allocate_on_gpu(1), ForeignArray(allocate_on_gpu(1), None)

    def record_error(_):
        reports, module, _ = fake.get_newest_variable("kiln_reporter", Reporter)
        (ctypes.c_long * 12).from_address(reports)[:] = [1, 0, module, 0, 0, 0, 0, 0, 0, 0, 1, 3]

    with kiln.Device("cuda", check=True) as device:
        assert device.check
        fake.set_launch_hook(record_error)
        with pytest.raises(kiln.KernelError, match="3 is too few"):
            kernel(x, y, 3)
        assert fake.get_newest_variable("kiln_reporter", Reporter)[2] == 0
        fake.set_launch_hook(None)
        fake.take_calls()
        kernel(x, y, 6)
        assert [name for name, *_ in fake.take_calls("cuLaunch", "cuStreamQuery")] == [
            "cuLaunchKernel",
            "cuStreamQuery",
        ]


def test_checking_device_rejects_capture(fake):
    kernel, stream = kiln.parse(ASSERTING_SOURCE), fake.create_non_blocking_stream()
    x, y = (ForeignArray(allocate_on_gpu(1), stream.handle) for _ in "xy")
    with kiln.Device("cuda", check=True):
        kernel(x, y, 6)
        fake.set_capturing_stream(stream.handle)
        with pytest.raises(kiln.LaunchError, match="cannot capture"):
            kernel(x, y, 6)
        fake.set_capturing_stream(0)
