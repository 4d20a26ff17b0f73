"""Tests of `kiln.connect`, through a subprocess and through OpenSSH on the loopback address."""

import ctypes
import getpass
import json
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, COMPILED_DEVICE, LAYOUTS, ROOT, copy_with_layout, parse_kernel, requires_host
from softmax import compute_reference, softmax

import kiln

SSHD = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")


@pytest.fixture(scope="module")
def remote():
    with kiln.connect([COMMAND, "serve"]) as connection:
        yield connection


@pytest.fixture
def upload(tmp_path):
    def upload_kernel(connection, part, target=COMPILED_DEVICE):
        kiln.build(part, target).save(tmp_path / "module.kiln")
        module = connection.load(tmp_path / "module.kiln")
        return module.get_kernel(module.kernel_names[0])

    return upload_kernel


def specialize_spin_kernel():
    return parse_kernel("x", 'print("started")\nwhile x[0] == 0: pass').specialize(np.zeros(1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_outputs_are_copied_back_to_any_layout(remote, upload, rng, layout):
    x, y = (copy_with_layout(array, layout) for array in rng.standard_normal((2, 300, 98), "f"))
    x.flags.writeable = False
    upload(remote, softmax.specialize(x, y, [5, 104]))[lambda arguments: len(arguments["x"]) // 5](
        x, y=y, tile=[5, 104]
    )
    np.testing.assert_allclose(y, compute_reference(x), rtol=1e-5)


def test_argument_validation_applies_remotely(remote, upload):
    x = np.arange(8.0)
    kernel = upload(remote, parse_kernel("x, y, k=2", "y[:2] = x[:2] * k").specialize(x, x.copy()))
    kernel(x, x)
    kernel(x[::2], x[1::2], np.int8(5))
    kernel(np.broadcast_to(x[7], 2), x[4:], k=-1)
    np.testing.assert_array_equal(x, [0, 0, 2, 10, -7, -7, 6, 7])
    for arguments, message in [
        ((x[1:], x), "shares memory"),
        ((x, np.broadcast_to(0.0, 8)), "read-only"),
        ((x.astype("f"), x), "must be an array of float64"),
        ((x,), "needs a value for `y`"),
    ]:
        with pytest.raises(kiln.LaunchError, match=message):
            kernel(*arguments)
    np.testing.assert_array_equal(x, [0, 0, 2, 10, -7, -7, 6, 7])


def test_only_distinct_elements_are_sent(remote, upload):
    base_array, y = np.arange(12.0), np.zeros(1)
    kernel = upload(remote, parse_kernel("x, y", "y[0] = x[2, 1]").specialize(base_array.reshape(3, 4), y))
    windows = np.lib.stride_tricks.sliding_window_view(base_array[::3], 2)
    for x in (
        np.broadcast_to(base_array[:2], (1 << 40, 2)),
        np.broadcast_to(base_array[::5, None], (3, 1 << 40)),
        windows,
    ):
        kernel(x, y)
        assert y[0] == x[2, 1]


def test_prints_and_errors_are_forwarded_and_connection_survives(remote, upload, capsys):
    x = np.arange(3)
    kernel = upload(remote, parse_kernel("x, i", 'print("größe", x[i])').specialize(x, 0))
    with pytest.raises(kiln.KernelError, match="größe") as raised:
        kernel(x, 3)
    assert (raised.value.kind, raised.value.line) == ("index-out-of-range", 2)
    kernel(x, 2)
    assert capsys.readouterr().out == "größe 2\n"


def test_cuda_accepts_structs_and_rejects_raw_addresses(remote, upload):
    source = "struct P { int a, b; }; __global__ void k(const int* x, int* y, P p) { y[threadIdx.x] = *x * p.a + p.b; }"
    kernel, y = upload(remote, kiln.Program(source).compile())[1, 3], np.zeros(4, "i")
    pair = np.array((2, 1), "i,i")[()]
    kernel(np.array([7], "i"), y, pair)
    np.testing.assert_array_equal(y, [15, 15, 15, 0])
    with pytest.raises(kiln.LaunchError, match="a raw address is not valid"):
        kernel(ctypes.c_void_p(y.ctypes.data), y, pair)
    with pytest.raises(kiln.LaunchError, match="contiguous"):
        kernel(np.zeros(4, "i")[::2], y, pair)


@requires_host
def test_statistics_and_trace_come_from_remote_device(remote, rng, tmp_path):
    x, y = rng.standard_normal((2, 256, 196), "f")[..., ::2]
    kiln.build(softmax.specialize(x, y, [5, 104])).save(tmp_path / "m.kiln")
    module, other_module = (
        remote.load(tmp_path / "m.kiln", device=device) for device in ("npu-sim", kiln.Device("npu-sim"))
    )
    module.get_kernel("softmax")[56](x, y)
    with kiln.Device("npu-sim") as local_device:
        softmax[56](x, y, [5, 104])
    assert (module.device.name, module.device.stats()) == ("npu-sim", local_device.stats())
    assert other_module.device.stats()["cycles"] == 0
    module.device.save_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    module.device.clear_stats()
    assert module.device.stats()["cycles"] == 0


def test_invalid_files_and_names_are_rejected(remote, tmp_path):
    path = tmp_path / "m.kiln"
    with pytest.raises(kiln.LaunchError, match="No such file"):
        remote.load(path)
    kiln.build(specialize_spin_kernel()).save(path)
    with pytest.raises(kiln.LaunchError, match="unknown device"):
        remote.load(path, "abacus")
    with pytest.raises(kiln.CompileError, match='there is no kernel "other"'):
        remote.load(path).get_kernel("other")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(kiln.LaunchError, match="is truncated"):
        remote.load(path)


def test_threads_share_a_connection(remote, upload):
    arrays = [np.full(100_000, i) for i in range(16)]
    kernel = upload(remote, parse_kernel("x", "x[:] = x * 2").specialize(arrays[0]))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(kernel, arrays))
    assert [set(array) for array in arrays] == [{2 * i} for i in range(16)]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["no-such-command"], "No such file"),
        (["sh", "-c", "echo denied >&2"], "was closed; stderr: denied"),
        (["sleep", "100"], "timed out after 1 seconds"),
        (["yes"], "did not receive the greeting of `kiln serve`"),
        (["echo", "kiln serve, protocol 2"], "another version"),
        ([], "needs a command"),
        ("host", 'not of the form "ssh://user@host"'),
    ],
)
def test_connect_rejects_non_server_command(command, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.connect(command, timeout=1)


def test_login_banner_is_skipped(upload):
    with kiln.connect(["sh", "-c", 'echo Welcome; exec "$0" serve', COMMAND]) as connection:
        kernel = upload(connection, specialize_spin_kernel())
        kernel(np.ones(1))
    with pytest.raises(kiln.Error, match="the connection is closed"):
        kernel(np.ones(1))


@pytest.mark.parametrize("request_bytes", [b"GET / HTTP/1.1\r\n\r\n", b"\3\0\0\0\0\0\0\0{}\n", b"\2\0\0\0\0\0\0\0[\n"])
def test_server_rejects_malformed_request(request_bytes):
    result = subprocess.run([COMMAND, "serve"], input=request_bytes, capture_output=True, timeout=60, check=False)
    assert result.returncode == 2
    assert b"expected the protocol of `kiln.connect`" in result.stderr


def create_pid_recording_command(path):
    return ["sh", "-c", 'echo $$ > "$1"; exec "$0" serve', COMMAND, path]


class PrintTrigger:
    """A replacement for stdout that runs `action` after the remote kernel prints, which shows that it has started."""

    def __init__(self, action, delay=0.0):
        self.timer = threading.Timer(delay, action)

    def write(self, text):
        if text:
            self.timer.start()


@requires_host
@pytest.mark.parametrize(("signal_number", "message"), [(signal.SIGKILL, "was closed"), (signal.SIGSTOP, "timed out")])
def test_timeout_applies_to_dead_server_but_not_busy_server(upload, tmp_path, monkeypatch, signal_number, message):
    kernel = upload(kiln.connect(create_pid_recording_command(tmp_path / "pid"), timeout=2), specialize_spin_kernel())
    monkeypatch.setattr(
        sys, "stdout", PrintTrigger(lambda: os.kill(int((tmp_path / "pid").read_text()), signal_number), 3)
    )
    start = time.monotonic()
    with pytest.raises(kiln.Error, match=message) as raised:
        kernel(np.zeros(1))
    assert raised.value.kind == "connection-lost"
    assert time.monotonic() - start > 3


@requires_host
def test_sigint_stops_remote_kernel(upload, tmp_path, monkeypatch):
    kernel = upload(kiln.connect(create_pid_recording_command(tmp_path / "pid")), specialize_spin_kernel())
    monkeypatch.setattr(sys, "stdout", PrintTrigger(lambda: os.kill(os.getpid(), signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        kernel(np.zeros(1))
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


@requires_host
def test_close_aborts_launch_on_other_thread(upload, monkeypatch):
    connection = kiln.connect([COMMAND, "serve"])
    kernel = upload(connection, specialize_spin_kernel())
    monkeypatch.setattr(sys, "stdout", PrintTrigger(connection.close))
    with pytest.raises(kiln.Error, match="the connection is closed"):
        kernel(np.zeros(1))


class Sshd:
    """An OpenSSH server on the loopback address that accepts the current user with a generated key."""

    def __init__(self, directory):
        for name in ("host", "user", "stranger"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / name], check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        (directory / "known").write_text(f"[127.0.0.1]:{self.port} {(directory / 'host.pub').read_text()}")
        settings = [
            f"ListenAddress=127.0.0.1:{self.port}",
            f"HostKey={directory / 'host'}",
            f"AuthorizedKeysFile={directory / 'user.pub'}",
            f"SetEnv=KILN_CACHE_DIR={os.environ['KILN_CACHE_DIR']}",
            "AuthenticationMethods=publickey",
            "StrictModes=no",
            "PidFile=none",
            "UsePAM=no",
        ]
        command = [SSHD, "-De", "-f", os.devnull, *(f"-o{setting}" for setting in settings)]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert any("Server listening" in line for line in self.process.stderr)
        self.directory, self.url = directory, f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}"

    def get_ssh_options(self, key="user"):
        settings = [f"UserKnownHostsFile={self.directory / 'known'}", "BatchMode=yes", "IdentitiesOnly=yes"]
        return ["-F", os.devnull, "-i", self.directory / key, *(f"-o{setting}" for setting in settings)]

    def list_descendants(self):
        parent_pids = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            try:
                parent_pids[int(path.parent.name)] = int(path.read_text().rpartition(")")[2].split()[1])
            except OSError:
                continue
        pids = [self.process.pid]
        for pid in pids:
            pids += [child for child, parent in parent_pids.items() if parent == pid]
        return pids[1:]


@pytest.fixture
def sshd(tmp_path):
    if not SSHD:
        pytest.skip("needs OpenSSH's server")
    server = Sshd(tmp_path)
    with server.process:
        yield server
        server.process.terminate()


@requires_host
def test_vta_example_runs_over_ssh(sshd, monkeypatch, capsys):
    # This name contains shell metacharacters, so it must be quoted.
    command = sshd.directory / "it's a $name; exit"
    command.symlink_to(COMMAND)
    connect = kiln.connect
    monkeypatch.setattr(kiln, "connect", lambda url: connect(url, ssh_options=sshd.get_ssh_options()))
    monkeypatch.setattr(sys, "argv", ["example", "--remote", f"{sshd.url}{command}"])
    runpy.run_path(str(ROOT / "examples" / "vta_padded_load.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert output.count("correct") == output.count("'acc_load_nbytes': 960") == 5


@requires_host
def test_ssh_overrides_a_remote_command_and_expands_the_home_directory(sshd, upload):
    (sshd.directory / "config").write_text("RemoteCommand echo unrelated\n")
    path = os.path.relpath(COMMAND, Path(f"~{getpass.getuser()}").expanduser().resolve())
    for home in ("~", f"~{getpass.getuser()}"):
        options = [*sshd.get_ssh_options(), "-F", sshd.directory / "config"]
        with kiln.connect(f"{sshd.url}/{home}/{path}", ssh_options=options) as connection:
            upload(connection, specialize_spin_kernel())(np.ones(1))


@requires_host
def test_ssh_failure_reports_cause(sshd):
    with pytest.raises(kiln.Error, match="Permission denied"):
        kiln.connect(f"{sshd.url}{COMMAND}", ssh_options=sshd.get_ssh_options("stranger"))
    with pytest.raises(kiln.Error, match=r"No such file|not found"):
        kiln.connect(f"{sshd.url}/nowhere/kiln", ssh_options=sshd.get_ssh_options())


@requires_host
def test_dropped_ssh_connection_raises_and_stops_kernel(sshd, upload, monkeypatch):
    kernel = upload(kiln.connect(f"{sshd.url}{COMMAND}", ssh_options=sshd.get_ssh_options()), specialize_spin_kernel())
    *sessions, server = sshd.list_descendants()
    monkeypatch.setattr(sys, "stdout", PrintTrigger(lambda: [os.kill(pid, signal.SIGKILL) for pid in sessions]))
    with pytest.raises(kiln.Error, match='through "ssh" was closed'):
        kernel(np.zeros(1))
    deadline = time.monotonic() + 60
    while os.path.exists(f"/proc/{server}/exe"):
        assert time.monotonic() < deadline
        time.sleep(0.05)
