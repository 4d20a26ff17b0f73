"""These tests run in a separate process, in which Kiln loads the fake CUDA driver that `make test` builds."""

import ctypes
import gc
import os
from pathlib import Path

import pytest

import kiln

BUILD = Path(__file__).parents[2] / "build"
NOT_FOUND, CAPTURE_IMPLICIT = 500, 906
HARMLESS_RESULTS = {("cuModuleGetGlobal_v2", NOT_FOUND), ("cuStreamIsCapturing", CAPTURE_IMPLICIT)}
GPU_NAMES = ("cuda:0", "cuda:1")
os.environ.setdefault("KILN_CACHE_DIR", str(BUILD / "test-cache"))


class FakeDriver:
    def __init__(self):
        self.library = ctypes.CDLL(BUILD / "fake" / "libcuda.so.1")
        self.library.fake_log.restype = ctypes.c_char_p
        self.library.fake_bytes.restype = self.library.fake_newest_variable.restype = ctypes.c_void_p
        self.hook = None

    def take_calls(self, *names):
        """Returns the (name, *arguments) of each call logged since the last call. Asserts that none was rejected."""
        lines = [line.split() for line in self.library.fake_log().decode().splitlines()]
        assert [line for line in lines if int(line[1]) > 0 and (line[0], int(line[1])) not in HARMLESS_RESULTS] == []
        return [(name, *map(int, fields)) for name, _, *fields in lines if name.startswith(names or "")]

    def inject_error(self, prefix, result, calls_before=0):
        self.library.fake_fail(prefix.encode(), calls_before, result)

    def release_garbage(self):
        gc.collect()
        for name in GPU_NAMES:
            kiln.Device(name).synchronize()

    def count_resources(self):
        self.release_garbage()
        return self.library.fake_resources()

    def set_capturing_stream(self, stream):
        self.library.fake_capture(ctypes.c_size_t(stream))

    def create_non_blocking_stream(self):
        """Returns a non-blocking stream, as PyTorch creates."""
        stream = kiln.Device("cuda").create_stream()
        self.library.fake_set_non_blocking(ctypes.c_size_t(stream.handle))
        return stream

    def set_launch_hook(self, callback):
        """Calls `callback` at each launch with the addresses of the kernel's parameters."""
        self.hook = callback and ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p))(callback)
        self.library.fake_on_launch(self.hook)

    def view_memory(self, address, ctype):
        return ctype.from_address(self.library.fake_bytes(ctypes.c_size_t(address)))

    def get_newest_variable(self, name, ctype):
        return self.view_memory(self.library.fake_newest_variable(name.encode()), ctype)


FAKE = FakeDriver()


@pytest.fixture
def fake():
    for name in GPU_NAMES:
        kiln.zeros(1, device=name)
    FAKE.release_garbage()
    FAKE.take_calls()
    yield FAKE
    FAKE.inject_error("", 0, -1)
    FAKE.set_capturing_stream(0)
    FAKE.library.fake_stall(False)
    FAKE.set_launch_hook(None)
    FAKE.take_calls()
