"""Runs tests that pass NumPy arrays on a GPU, by copying their memory to the device and back at each launch.

Views keep their strides, alignment and aliasing. Simulators also get copies, which tests this module.
"""

import numpy as np

import kiln

ALIGNMENT_BYTES = 256


def find_base_array(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class StagingBuffer:
    """A device copy of the array `owner`, at the same offset modulo `ALIGNMENT_BYTES` as the host memory."""

    def __init__(self, owner):
        low, high = np.lib.array_utils.byte_bounds(owner)
        interface = {"version": 3, "data": (low, False), "shape": (high - low,), "typestr": "|u1"}
        self.host_bytes = np.asarray(type("Bytes", (), {"__array_interface__": interface, "owner": owner}))
        self.is_writable = owner.flags.writeable
        self.allocation, self.base_address = (
            kiln.empty(high - low + ALIGNMENT_BYTES, "uint8"),
            low - low % ALIGNMENT_BYTES,
        )
        self.device_bytes = self.allocation.as_strided(self.host_bytes.shape, [1], low % ALIGNMENT_BYTES)
        self.device_bytes.copy_from(self.host_bytes)

    def create_view(self, array):
        return self.allocation.as_strided(
            array.shape, array.strides, array.ctypes.data - self.base_address, array.dtype
        )

    def copy_to_host(self):
        if self.is_writable:
            self.host_bytes[...] = self.device_bytes.numpy()


def wrap_with_staging(launch):
    def launch_staged(*arguments, **keywords):
        device = kiln.Device.current()
        if device.name in ("cpu", "interpreter"):
            return launch(*arguments, **keywords)
        buffers = {}

        def stage_argument(value):
            if not isinstance(value, np.ndarray):
                return value
            owner = find_base_array(value)
            if id(owner) not in buffers:
                buffers[id(owner)] = StagingBuffer(owner)
            return buffers[id(owner)].create_view(value)

        try:
            launch(*map(stage_argument, arguments), **{name: stage_argument(value) for name, value in keywords.items()})
            device.synchronize()
        finally:
            for buffer in buffers.values():
                buffer.copy_to_host()

    return launch_staged


def install_staging():
    for kernel_class in (kiln.Kernel, kiln.Func, kiln.LinkedKernel):
        call, subscript = kernel_class.__call__, kernel_class.__getitem__
        kernel_class.__call__ = lambda self, *a, call=call, **k: wrap_with_staging(call.__get__(self))(*a, **k)
        kernel_class.__getitem__ = lambda self, grid, subscript=subscript: wrap_with_staging(subscript(self, grid))
