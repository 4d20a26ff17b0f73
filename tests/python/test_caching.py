import gc
import os
import platform
import signal
import subprocess
import sys
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import parse_kernel, requires_host, run_python

import kiln

pytestmark = requires_host

SCALE = 2
TAPS = [1, 2]
CONFIG = SimpleNamespace(offset=0)


@kiln.jit
def apply_scale(v):
    return v * SCALE


@kiln.jit
def read_globals(y):
    y[0] = apply_scale(sum(TAPS)) + CONFIG.offset


def run_kernel(kernel):
    y = np.zeros(1)
    kernel(y)
    return y[0]


def list_cache_entries(directory):
    return sorted(directory.glob("llvmcache-*"))


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_changed_global_is_read_at_next_call(monkeypatch):
    assert run_kernel(read_globals) == 6
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert run_kernel(read_globals) == 9
    monkeypatch.setitem(globals(), "TAPS", [1, 2])
    assert run_kernel(read_globals) == 9
    TAPS.append(1)
    assert run_kernel(read_globals) == 12
    monkeypatch.setattr(CONFIG, "offset", 0.5)
    assert run_kernel(read_globals) == 12.5
    monkeypatch.setitem(globals(), "apply_scale", kiln.square)
    assert run_kernel(read_globals) == 16.5


def test_changed_closure_variable_is_read_at_next_call():
    @kiln.jit
    def kernel(y):
        y[0] = 1 / value

    for value, expected in [(1, 1), (4, 0.25), (0.0, np.inf), (-0.0, -np.inf)]:  # noqa: B007
        assert run_kernel(kernel) == expected


def test_kernel_in_reference_cycle_is_collected():
    def create_kernel():
        @kiln.jit
        def kernel(y):
            y[0] = holder.value

        holder = SimpleNamespace(value=1, launch=kernel[1])
        assert run_kernel(holder.launch) == 1
        return weakref.ref(kernel)

    weak_reference = create_kernel()
    gc.collect()
    assert weak_reference() is None


def test_disk_cache_is_reused(cache_directory):
    assert run_kernel(parse_kernel("y", "y[0] = 5")) == 5
    (entry,) = list_cache_entries(cache_directory)
    original_identity = entry.stat().st_ino, entry.stat().st_mtime_ns
    assert run_kernel(parse_kernel("y", "y[0] = 5")) == 5
    assert [
        (cache_entry.stat().st_ino, cache_entry.stat().st_mtime_ns)
        for cache_entry in list_cache_entries(cache_directory)
    ] == [original_identity]


@pytest.mark.parametrize(
    "corrupt", [lambda b: b"", lambda b: b[:20], lambda b: b[:-1], lambda b: b[:200] + b"\xcc" * 99 + b[299:]]
)
def test_corrupt_entry_is_rebuilt(cache_directory, corrupt):
    run_kernel(parse_kernel("y", "y[0] = 5"))
    (entry,) = list_cache_entries(cache_directory)
    original_bytes = entry.read_bytes()
    entry.write_bytes(corrupt(original_bytes))
    assert run_kernel(parse_kernel("y", "y[0] = 5")) == 5
    assert entry.read_bytes() == original_bytes


def test_unwritable_cache_is_ignored(cache_directory):
    cache_directory.write_text("a file")
    assert run_kernel(parse_kernel("y", "y[0] = 5")) == 5


def test_cache_size_is_bounded(cache_directory, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_MB", "1")
    cache_directory.mkdir()
    for i in range(30):
        (cache_directory / f"llvmcache-{i}").write_bytes(bytes(100_000))
    (cache_directory / "notes.txt").write_bytes(bytes(2_000_000))
    run_kernel(parse_kernel("y", "y[0] = 5"))
    assert 0 < sum(entry.stat().st_size for entry in list_cache_entries(cache_directory)) <= 2**20
    assert (cache_directory / "notes.txt").exists()


SCRIPT = """
for k in range(8):
    y = np.zeros(3)
    kiln.parse(f"def f(y): y[:] = {k}")(y)
    assert (y == k).all()
"""


def test_processes_share_cache(cache_directory):
    processes = [subprocess.Popen([sys.executable, "-c", "import numpy as np, kiln" + SCRIPT]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(list_cache_entries(cache_directory)) == 8


@pytest.mark.skipif(platform.machine() != "x86_64", reason="KILN_CPU names x86-64 levels")
def test_cache_key_includes_cpu_level(cache_directory, tmp_path):
    for level in ("x86-64", "x86-64-v2"):
        run_python(tmp_path, SCRIPT, KILN_CPU=level)
    assert len(list_cache_entries(cache_directory)) == 16


WORKER_SCRIPT = """
import itertools, sys
import numpy as np, kiln
for k in itertools.count(int(sys.argv[1])):
    y = np.zeros(3)
    kiln.parse(f"def f(y): y[:] = {k % 40}")(y)
    print(int((y == k % 40).all()), flush=True)
"""


def test_cache_survives_killed_processes(cache_directory, rng):
    def start_worker():
        command = [sys.executable, "-c", WORKER_SCRIPT, str(rng.integers(40))]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def kill_worker(process):
        lines = [process.stdout.readline() for _ in range(rng.integers(1, 4))]
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        assert {*"".join([*lines, process.communicate()[0]]).split()} == {"1"}
        assert process.returncode == -signal.SIGKILL

    processes = [start_worker() for _ in range(8)]
    try:
        for _ in range(int(os.environ.get("KILN_PROGRAMS", "12"))):
            kill_worker(processes.pop(rng.integers(8)))
            processes.append(start_worker())
            # Removing entries keeps the workers writing to the cache.
            for entry in list_cache_entries(cache_directory)[::2]:
                entry.unlink(missing_ok=True)
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    assert [run_kernel(parse_kernel("y", f"y[:] = {k}")) for k in range(40)] == [*range(40)]


def test_failed_write_leaves_no_entry(cache_directory, tmp_path):
    # A file size limit of 100 bytes makes a write fail partway, as a full disk does.
    run_python(tmp_path, "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))" + SCRIPT)
    assert not list_cache_entries(cache_directory)


def test_read_only_cache_is_used(cache_directory, tmp_path):
    run_python(tmp_path, SCRIPT)
    original_entries = list_cache_entries(cache_directory)
    cache_directory.chmod(0o555)
    # Root ignores the permissions unless it drops CAP_DAC_OVERRIDE.
    command_prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    script = "import numpy as np, kiln" + SCRIPT.replace("range(8)", "range(10)")
    subprocess.run([*command_prefix, sys.executable, "-c", script], check=True)
    assert list_cache_entries(cache_directory) == original_entries
