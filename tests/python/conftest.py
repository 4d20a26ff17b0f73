import os
import signal
import zlib
from pathlib import Path

import numpy as np
import pytest
import staging
from helpers import COMPILED_DEVICE

import kiln

os.environ.setdefault("KILN_CACHE_DIR", str(Path(__file__).parents[2] / "build" / "test-cache"))
os.environ.setdefault("KILN_VERIFY", "1")
# A shell starts a background job with SIGINT ignored, and the tests' subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if COMPILED_DEVICE != "cpu":
    staging.install_staging()


@pytest.fixture(params=[COMPILED_DEVICE, "interpreter"])
def device(request):
    with kiln.Device(request.param) as current_device:
        yield current_device


@pytest.fixture
def rng(request):
    """A random generator that is seeded with the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
