"""Allocation, deallocation and synchronisation of GPU resources."""

import gc
import os
import signal
import threading

import pytest
from driver_helpers import DOUBLE_SOURCE, allocate_on_gpu, run_script

import kiln

OUT_OF_MEMORY = 2
SYNCHRONIZING_CALLS = ("cuCtxSynchronize", "cuStreamQuery")


def get_names(calls):
    return [name for name, *_ in calls]


def create_shared_array(*shape):
    array = allocate_on_gpu(*shape)
    array.__dlpack__()
    return array


@pytest.mark.parametrize("is_blocking", [False, True])
def test_destructors_do_not_invalidate_capture(fake, is_blocking):
    device = kiln.Device("cuda")
    stream = device.create_stream() if is_blocking else fake.create_non_blocking_stream()
    expected_count = fake.count_resources()
    garbage = [
        kiln.parse(DOUBLE_SOURCE),
        allocate_on_gpu(3, 8),
        create_shared_array(3, 8),
        device.create_stream(),
        stream.record(),
    ]
    garbage[0][3](*garbage[1:3])
    fake.take_calls()
    fake.set_capturing_stream(stream.handle)
    del garbage
    gc.collect()
    fake.set_capturing_stream(0)
    assert fake.take_calls(*SYNCHRONIZING_CALLS, "cuModuleUnload") == []
    assert fake.count_resources() == expected_count


def test_captured_module_is_never_unloaded(fake):
    kernel = kiln.parse(DOUBLE_SOURCE)
    stream = fake.create_non_blocking_stream()
    x = allocate_on_gpu(3, 8)
    y = allocate_on_gpu(3, 8)
    with stream:
        kernel[3](x, y)
        fake.set_capturing_stream(stream.handle)
        kernel[3](x, y)
        fake.set_capturing_stream(0)
    del kernel
    fake.release_garbage()
    assert fake.take_calls("cuModuleUnload") == []


@pytest.mark.parametrize(("array_count", "element_count"), [(1024, 1), (4, 16 << 20)])
def test_allocation_releases_deferred_arrays(fake, array_count, element_count):
    for _ in range(array_count):
        create_shared_array(element_count)
    assert fake.take_calls(*SYNCHRONIZING_CALLS, "cuMemFree") == []
    create_shared_array(1)
    assert get_names(fake.take_calls("cuCtxSync", "cuMemFree")) == ["cuCtxSynchronize"] + array_count * [
        "cuMemFreeAsync"
    ]


def test_failed_allocation_releases_deferred_arrays_and_retries(fake):
    create_shared_array(1)
    fake.take_calls()
    fake.inject_error("cuMemAlloc", OUT_OF_MEMORY)
    array = allocate_on_gpu(1)
    assert get_names(fake.take_calls("cuMem")) == [
        "cuMemAllocFromPoolAsync",
        "cuMemFreeAsync",
        "cuMemAllocFromPoolAsync",
    ]
    assert array.shape == (1,)


def test_gpu_without_memory_pools():
    run_script("""
        fake.library.fake_disable_pools()
        kernel, stream = kiln.parse(GRID_SYNC_SOURCE), fake.create_non_blocking_stream()
        kernel[3, 32](allocate_on_gpu(3, 32))
        expected_count, _ = fake.count_resources(), fake.take_calls()
        kernel[3, 32](allocate_on_gpu(3, 32))
        assert [name for name, *_ in fake.take_calls("cuMemAlloc", "cuMemFree", "cuCtxSync")] == 2 * ["cuMemAlloc_v2"]
        assert fake.count_resources() == expected_count

        x = allocate_on_gpu(3, 32)
        with stream:
            fake.set_capturing_stream(stream.handle)
            kernel[3, 32](x)
            fake.set_capturing_stream(0)
        del x
        assert fake.count_resources() == expected_count + 1, "a graph's workspace must stay allocated"
        fake.take_calls()
    """)


@pytest.mark.parametrize("wait", [lambda x: x.device.synchronize(), lambda x: x.numpy()])
def test_sigint_interrupts_wait_for_non_blocking_stream(fake, wait):
    x, previous_handler = allocate_on_gpu(1), signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupt = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    timeout = threading.Timer(20, fake.library.fake_stall, (False,))
    fake.library.fake_stall(True)
    interrupt.start()
    timeout.start()
    with pytest.raises(KeyboardInterrupt):
        wait(x)
    assert timeout.is_alive()
    timeout.cancel()
    signal.signal(signal.SIGINT, previous_handler)
    fake.library.fake_stall(False)
    wait(x)


def test_large_grid_is_launched_in_slices(fake):
    kernel, x = kiln.parse("def k(x):\n    x[0] = kiln.block_idx(0) + kiln.block_idx(1)"), allocate_on_gpu(1)
    kernel[1, 70000](x)
    kernel[2**31 + 5](x)
    grids = [call[3:6] for call in fake.take_calls("cuLaunch")]
    assert grids == [(1, 65535, 1), (1, 4465, 1), (2**31 - 1, 1, 1), (6, 1, 1)]


def test_thread_local_arrays_use_bounded_workspace(fake):
    kernel = kiln.parse("def k(x):\n    x[kiln.thread_idx()] = kiln.sort(x[kiln.thread_idx()])")
    x = allocate_on_gpu(128, 8)
    fake.take_calls()
    kernel[60000, 128](x)
    calls = fake.take_calls("cuMemAllocFromPool", "cuLaunch")
    assert sum(call[3] for call in calls[1::2]) == 60000
    assert len(calls) > 2
    assert max(size for _, _, size in calls[::2]) <= (1 << 30)


def test_source_targets_gpu_of_arguments(fake):
    kernel = kiln.parse("def k(x, y):\n    y[kiln.block_idx()] = kiln.softmax(x[kiln.block_idx()])")
    for name, has_cluster in (("cuda:0", True), ("cuda:1", False)):
        func = kernel.specialize(*(allocate_on_gpu(3, 1 << 18, device=name) for _ in "xy"))
        assert ("__cluster_dims__" in func.source("cuda")) == has_cluster
