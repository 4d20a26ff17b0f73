"""The calls that Kiln makes to NVIDIA's driver, and its handling of their results."""

import ctypes
import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest
from driver_helpers import GRID_SYNC_SOURCE, ForeignArray, allocate_on_gpu, double

import kiln

LAUNCH, COOPERATIVE_LAUNCH = "cuLaunchKernel", "cuLaunchCooperativeKernel"
ORDERING_CALLS = ("cuEventRecord", "cuStreamWaitEvent", "cuLaunch")
OUT_OF_MEMORY, NO_DEVICE, ILLEGAL_ADDRESS, UNKNOWN = 2, 100, 700, 999


def compile_cuda_kernel(source, name="k"):
    return kiln.link(kiln.Program(source).compile()).get_kernel(name)


def summarize_calls(calls):
    return [(name.removeprefix("cu"), stream) for name, stream, *_ in calls]


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda x: x[::-1, ::2]])
def test_array_round_trips_through_gpus(fake, layout):
    count_before, x = fake.count_resources(), layout(np.arange(24, dtype=np.int16).reshape(4, 6))
    gpu0_array = kiln.asarray(x, device="cuda")
    gpu1_array = kiln.asarray(gpu0_array, device="cuda:1")
    assert (gpu0_array.device.name, gpu1_array.device.name, gpu1_array.__dlpack_device__()) == (
        "cuda:0",
        "cuda:1",
        (2, 1),
    )
    np.testing.assert_array_equal(gpu1_array.numpy(), x)
    with pytest.raises(kiln.LaunchError, match=r"\.numpy\(\)"):
        np.asarray(gpu0_array)
    del gpu0_array, gpu1_array
    assert fake.count_resources() == count_before


def test_launch_uses_gpu_of_arguments_without_synchronizing(fake):
    for gpu in (0, 1):
        x, y = (allocate_on_gpu(7, 512, device=f"cuda:{gpu}") for _ in "xy")
        double[7](x, y)
        fake.take_calls()
        double[7](x, y)
        [(name, stream, device, *grid)] = fake.take_calls()
        assert (name, stream, device, grid[:3]) == (LAUNCH, 0, gpu, [7, 1, 1])


def test_launch_from_thread_without_context(fake):
    x, y = allocate_on_gpu(3, 8), allocate_on_gpu(3, 8)
    worker = threading.Thread(target=double[3], args=(x, y))
    worker.start()
    worker.join()
    assert len(fake.take_calls("cuLaunch")) == 1


def test_cuda_arguments_match_signature(fake):
    class Pair(ctypes.Structure):
        _fields_ = (("a", ctypes.c_char), ("b", ctypes.c_double))

    kernel = compile_cuda_kernel(
        "struct Pair { char a; double b; };\n"
        "template <class T> __global__ void k(char c, T* x, Pair p, float f) { x[c] = p.a * p.b * f; }",
        "k<float>",
    )
    x, actual_values = kiln.asarray(np.float32([1.5]), device="cuda"), []

    def read_parameters(addresses):
        pointer = ctypes.c_size_t.from_address(addresses[1]).value
        values = ctypes.c_byte.from_address(addresses[0]), fake.view_memory(pointer, ctypes.c_float)
        actual_values.extend([*(value.value for value in values), Pair.from_address(addresses[2]).b])
        actual_values.append(ctypes.c_float.from_address(addresses[3]).value)

    fake.set_launch_hook(read_parameters)
    kernel[(5, 4), (3, 2), 100_000](9, x, Pair(b"a", 0.25), 7)
    assert actual_values == [9, 1.5, 0.25, 7]
    assert fake.take_calls("cuLaunch") == [(LAUNCH, 0, 0, 5, 4, 1, 3, 2, 1, 100_000)]


def test_kernel_arguments_match_generated_source(fake):
    kernel = kiln.parse("def k(x, n, f):\n    x[n + kiln.thread_idx(), 1] = f")
    x, actual_values = kiln.asarray(np.full((50, 3), 1.5, "f"), device="cuda"), {}
    signature = kernel.specialize(x, 9, 0.25).source("cuda").rpartition("__global__")[2].partition(") {")[0]
    parameters = [parameter.split() for parameter in signature.rpartition("(")[2].split(",")]
    ctypes_by_name = {"i64": ctypes.c_int64, "i32": ctypes.c_int32, "f32": ctypes.c_float, "f64": ctypes.c_double}

    def read_parameters(addresses):
        for i, (kind, *_, name) in enumerate(parameters):
            actual_values[name] = ctypes_by_name.get(kind, ctypes.c_size_t).from_address(addresses[i]).value

    fake.set_launch_hook(read_parameters)
    kernel[1, 32](x, 9, 0.25)
    assert fake.view_memory(actual_values.pop("x"), ctypes.c_float).value == 1.5
    assert sorted(actual_values.values()) == [0.25, 3, 3, 9, 50]


def test_limits_are_checked_before_launch(fake):
    narrow_kernel = compile_cuda_kernel('extern "C" __global__ void narrow(float* x) { *x = 1; }', "narrow")
    with pytest.raises(kiln.LaunchError, match="can have 64 threads"):
        narrow_kernel[1, 128](allocate_on_gpu(1))
    narrow_kernel[1, 64, 200_000](allocate_on_gpu(1))
    with pytest.raises(kiln.LaunchError, match=str(163 << 10)):
        narrow_kernel[1, 64, 200_000](allocate_on_gpu(1, device="cuda:1"))
    with pytest.raises(kiln.LaunchError, match="65535"):
        narrow_kernel[(1, 65536), 1](allocate_on_gpu(1))
    narrow_kernel[0, 1](allocate_on_gpu(1))
    double[0](allocate_on_gpu(0, 4), allocate_on_gpu(0, 4))
    assert len(fake.take_calls("cuLaunch")) == 1


def test_grid_sync_uses_cooperative_launch(fake):
    kernel, x = kiln.parse(GRID_SYNC_SOURCE), allocate_on_gpu(99, 256)
    with kiln.Device("cuda"):
        blocks = kernel.max_resident_blocks(256)
    kernel[blocks, 256](x)
    assert summarize_calls(fake.take_calls("cuLaunch", "cuMemset")) == [
        ("MemsetD8Async", 0),
        ("LaunchCooperativeKernel", 0),
    ]
    with pytest.raises(kiln.LaunchError, match="resident"):
        kernel[99, 256](x)
    source = "#include <cooperative_groups.h>\n__global__ void k() { cooperative_groups::this_grid().sync(); }"
    with kiln.Device("cuda"):
        compile_cuda_kernel(source)[blocks, 256]()
    assert [name for name, *_ in fake.take_calls("cuLaunch")] == [COOPERATIVE_LAUNCH]


def test_long_row_uses_cluster_only_on_hopper(fake):
    kernel = kiln.parse("def k(x, y):\n    y[kiln.block_idx()] = kiln.softmax(x[kiln.block_idx()])")
    for name in ("cuda:0", "cuda:1"):
        kernel[3](allocate_on_gpu(3, 1 << 18, device=name), allocate_on_gpu(3, 1 << 18, device=name))
    assert [blocks for _, _, _, blocks, *_ in fake.take_calls("cuLaunch")] == [24, 3]


def test_launch_uses_current_stream(fake):
    x, y, stream = allocate_on_gpu(3, 8), allocate_on_gpu(3, 8), kiln.Device("cuda").create_stream()
    with stream:
        start = stream.record()
        double[3](x, y)
        assert stream.record().seconds_since(start) == 0.25
    double[3](x, y)
    kiln.Device("cuda:1").create_stream().wait(start)
    stream.synchronize()
    assert summarize_calls(fake.take_calls("cuLaunch")) == [("LaunchKernel", stream.handle), ("LaunchKernel", 0)]


def test_launch_orders_streams_of_arguments(fake):
    streams = [kiln.Device("cuda").create_stream() for _ in "xy"]
    x, y = (ForeignArray(allocate_on_gpu(3, 8), stream.handle) for stream in streams)
    first_handle, second_handle = (stream.handle for stream in streams)
    double[3](x, y)
    assert (x.requested_streams, y.requested_streams) == ([first_handle], [second_handle])
    assert summarize_calls(fake.take_calls(*ORDERING_CALLS)) == [
        *[("EventRecord", second_handle), ("StreamWaitEvent", first_handle)],
        ("LaunchKernel", first_handle),
        *[("EventRecord", first_handle), ("StreamWaitEvent", second_handle)],
    ]


def test_dlpack_export_orders_consumer_stream(fake):
    x, stream = allocate_on_gpu(4), kiln.Device("cuda").create_stream()
    capsules = [x.__dlpack__(stream=handle) for handle in (None, -1, 1, stream.handle)]
    assert summarize_calls(fake.take_calls(*ORDERING_CALLS)) == [("EventRecord", 0), ("StreamWaitEvent", stream.handle)]
    del x
    assert fake.take_calls("cuMemFree") == []
    del capsules
    assert fake.take_calls("cuMemFree", "cuCtxSync") == []
    kiln.Device("cuda").synchronize()
    assert [name for name, *_ in fake.take_calls("cuMemFree", "cuCtxSync")] == ["cuCtxSynchronize", "cuMemFreeAsync"]


def test_graph_captures_launches(fake):
    stream, sync_kernel, y = kiln.Device("cuda").create_stream(), kiln.parse(GRID_SYNC_SOURCE), allocate_on_gpu(3, 32)
    x = ForeignArray(allocate_on_gpu(3, 32), stream.handle)
    for capturing_stream in (0, stream.handle):
        fake.take_calls()
        fake.set_capturing_stream(capturing_stream)
        double[3](x, y)
        sync_kernel[3, 32](x)
    fake.set_capturing_stream(0)
    calls = fake.take_calls("cuLaunch", "cuMem", "cuEvent")
    assert len(calls) == 5
    assert {handle for _, handle in summarize_calls(calls)} == {stream.handle}


def test_failed_check_raises_at_next_synchronization(fake):
    kernel, x = kiln.parse("def k(x, n):\n    assert n > 5, f'{n} is too few'\n    x[0] = n"), allocate_on_gpu(1)
    kernel[4](x, 3)
    # The layout is defined in runtime/gpu/reports_abi.h.
    reports, module = fake.get_newest_variable("kiln_reporter", ctypes.c_long * 2)
    for synchronise in (kiln.Device("cuda").synchronize, x.numpy, lambda: kernel[4](x, 3)):
        (ctypes.c_long * 12).from_address(reports)[:] = [1, 0, module, 0, 2, 0, 0, 0, 0, 0, 1, 3]
        with pytest.raises(kiln.KernelError, match=r"(?s):2:5: .*3 is too few.*block 2"):
            synchronise()
        kernel[4](x, 6)
        kiln.Device("cuda").synchronize()


def test_device_variables_migrate_between_devices(fake):
    module = kiln.link(kiln.Program("__device__ int count = 4;\n__global__ void k() { ++count; }").compile())
    module.set_variable("count", 7)
    for name in ("cuda:0", "cuda:1"):
        with kiln.Device(name):
            module.get_kernel("k")[1, 1]()
        fake.get_newest_variable("count", ctypes.c_int).value += 1
    with kiln.Device("cpu"):
        module.get_kernel("k")[1, 1]()
    assert module.get_variable("count") == [10]


def test_wrong_device_error_names_argument(fake):
    host_array = np.zeros((3, 8), "f")
    with pytest.raises(kiln.LaunchError, match=r'`y` is in host memory.*kiln.asarray\(y, device="cuda:0"\)'):
        double[3](allocate_on_gpu(3, 8), host_array)
    with pytest.raises(kiln.LaunchError, match=r'`y` is on "cuda:1", but `x` is on "cuda:0"'):
        double[3](allocate_on_gpu(3, 8), allocate_on_gpu(3, 8, device="cuda:1"))
    with kiln.Device("cuda"), pytest.raises(kiln.LaunchError, match="`x` is in host memory"):
        compile_cuda_kernel("__global__ void k(float* x) {}")[1, 1](host_array)
    with kiln.Device("cuda-sim"), pytest.raises(kiln.LaunchError, match='device="cpu"'):
        double[3](allocate_on_gpu(3, 8), host_array)
    with pytest.raises(kiln.LaunchError, match="the driver reports 2 GPUs"):
        kiln.Device("cuda:2")
    assert fake.take_calls("cuLaunch") == []


def test_driver_errors_are_translated(fake):
    fake.inject_error("cuMemAlloc", OUT_OF_MEMORY)
    with pytest.raises(kiln.LaunchError, match='"cuda:0" is out of memory: cannot allocate 40 bytes'):
        allocate_on_gpu(10)
    fake.inject_error("cuStreamQuery", ILLEGAL_ADDRESS)
    with pytest.raises(kiln.KernelError, match=r'failed on the GPU: fake error.*"cuda-sim" reports the source line'):
        kiln.Device("cuda").synchronize()


def test_driver_without_gpu_suggests_simulator(fake):
    script = f"import ctypes, kiln; ctypes.CDLL({str(fake.library._name)!r}).fake_fail(b'cuInit', 0, {NO_DEVICE})"
    result = subprocess.run([sys.executable, "-c", script + "; kiln.Device('cuda')"], capture_output=True, check=False)
    assert b'"cuda-sim" needs no GPU' in result.stderr


def test_driver_failures_leak_no_resources(fake):
    def run_workload():
        stream = kiln.Device("cuda").create_stream()
        x = kiln.asarray(np.ones((3, 32), "f"), device="cuda")
        kiln.parse(GRID_SYNC_SOURCE)[3, 32](ForeignArray(x, stream.handle))
        double[3](ForeignArray(x, stream.handle), allocate_on_gpu(3, 32))
        stream.record().seconds_since(stream.record())
        x.numpy()

    run_workload()
    failed_functions = set()
    for call_index in itertools.count():
        count_before, _ = fake.count_resources(), fake.take_calls()
        fake.inject_error("", UNKNOWN, calls_before=call_index)
        try:
            run_workload()
        except kiln.LaunchError as error:
            failed_functions.add(str(error).split("`")[1])
        fake.inject_error("", 0, calls_before=-1)
        calls, count_after = fake.take_calls(), fake.count_resources()
        if len(calls) <= call_index:
            break
        is_release = any(word in calls[call_index][0] for word in ("Free", "Destroy", "Unload"))
        assert count_after == count_before or is_release, calls[call_index]
    assert len(failed_functions) >= 20


def test_driver_encodes_tensor_maps(fake):
    source = "#include <cuda.h>\n__global__ void k(const __grid_constant__ CUtensorMap map) {}"
    kernel = kiln.link(kiln.Program(source).compile()).get_kernel("k")
    with kiln.Device("cuda"):
        kernel[1, 1](kiln.TensorMap(allocate_on_gpu(8, 64), box=(2, 32), swizzle=128))
    # CU_TENSOR_MAP_DATA_TYPE_FLOAT32 is 7, and CU_TENSOR_MAP_SWIZZLE_128B is 3. The contiguous axis comes first.
    assert fake.take_calls("cuTensorMap") == [("cuTensorMapEncodeTiled", 7, 2, 64, 256, 32, 3)]
