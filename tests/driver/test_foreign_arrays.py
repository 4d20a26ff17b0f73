"""GPU arrays that other libraries own."""

import ctypes
import sys
import types

import pytest

import kiln

copy = kiln.parse("def copy(x, y):\n    y[:] = x")


class ForeignArray:
    """Exports like CuPy: it reports the stream that is current at the time of the export."""

    def __init__(self, array, stream=None):
        self.array, self.stream = array, stream
        self.__dlpack_device__ = array.__dlpack_device__

    @property
    def __cuda_array_interface__(self):
        return {"stream": self.stream}

    def __dlpack__(self, stream=None, max_version=None):
        return self.array._export().__dlpack__(max_version=max_version)


def allocate_array():
    return kiln.empty(8, device="cuda")


def test_asarray_follows_current_stream_of_owner(fake):
    streams = [kiln.Device("cuda").create_stream() for _ in range(3)]
    foreign_array, x = ForeignArray(allocate_array(), streams[0].handle), allocate_array()
    view = kiln.asarray(foreign_array)
    for stream in streams:
        foreign_array.stream = stream.handle
        copy(x, view)
        copy(view.as_strided([8], [4]), x)
        view.fill(1)
        assert [call[1] for call in fake.take_calls("cuLaunch")] == [stream.handle] * 3


def test_immutable_array_is_read_only_through_views(fake, monkeypatch):
    class JaxArray(ForeignArray):
        pass

    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(Array=JaxArray))
    x, jax_array = allocate_array(), JaxArray(allocate_array())
    # The second target has only DLPack's read-only flag, which an unversioned capsule lacks.
    for target in (jax_array, ForeignArray(kiln.asarray(jax_array))):
        copy(target, x)
        for view in (target, kiln.asarray(target), kiln.asarray(target).as_strided([8], [4])):
            with pytest.raises(kiln.LaunchError, match="read-only"):
                copy(x, view)


def test_save_reads_module_variables_from_gpu(fake, tmp_path):
    module = kiln.link(kiln.Program("__device__ int count = 4;\n__global__ void k() { ++count; }").compile())
    with kiln.Device("cuda"):
        module.get_kernel("k")[1, 1]()
    fake.get_newest_variable("count", ctypes.c_int).value = 9
    module.save(tmp_path / "module.kiln")
    assert kiln.load(tmp_path / "module.kiln").get_variable("count") == [9]
