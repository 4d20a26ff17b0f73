"""Tests of the NPU simulator. Each launch interleaves the pipes in a different order."""

import itertools
import json
import xml.etree.ElementTree as ET

import npu_softmax
import numpy as np
import pytest
import softmax as example
import test_random_tiles
from helpers import parse_kernel, requires_host
from matmul import compute_grid, matmul

import kiln

pytestmark = requires_host


@pytest.fixture
def npu():
    with kiln.Device("npu-sim") as device:
        yield device


def create_npu(directory, **changes):
    (directory / "machine.json").write_text(json.dumps(changes))
    return kiln.Device("npu-sim", machine=directory / "machine.json")


def collect_softmax_stats(stages, device=None, rows=4096):
    x = np.random.default_rng(0).standard_normal((rows, 1024), "f")
    with device or kiln.Device("npu-sim") as current_device:
        npu_softmax.softmax[56](x, y := np.empty_like(x), npu_softmax.TILE, stages)
    np.testing.assert_allclose(y, example.compute_reference(x), rtol=1e-5)
    return current_device.stats()


@pytest.mark.parametrize("seed", range(16))
def test_random_tiles_agree_with_the_interpreter(seed):
    test_random_tiles.check_seed(seed, "npu-sim", "interpreter", [32])


def test_padding_is_not_counted(npu, rng):
    x = rng.standard_normal((256, 98), "f")
    example.softmax[56](x, y := np.empty_like(x), [5, 104])
    np.testing.assert_allclose(y, example.compute_reference(x), rtol=1e-5)
    assert (npu.stats()["load_nbytes"], npu.stats()["store_nbytes"]) == (x.nbytes, x.nbytes)
    npu.clear_stats()
    assert npu.stats() == kiln.Device("npu-sim").stats() == dict.fromkeys(npu.stats(), 0)


def test_double_buffering_overlaps_copies():
    single_buffered, double_buffered = collect_softmax_stats(1), collect_softmax_stats(2)
    assert double_buffered["cycles"] <= 1.15 * max(
        count for name, count in double_buffered.items() if name.endswith("busy_cycles")
    )
    assert single_buffered["cycles"] >= 1.5 * double_buffered["cycles"]
    assert single_buffered["buffer_peak_nbytes"] < double_buffered["buffer_peak_nbytes"]


@pytest.mark.parametrize("stages", [1, 2])
def test_parallel_loop_overlaps_store_and_next_load(stages):
    def count_cycles(parallel):
        body = f"""
            for row in kiln.range(0, len(x), 4, unroll_factor={stages}, parallel={parallel}):
                kiln.copy_out(kiln.softmax(kiln.copy_in(x, [row, 0], [4, 1024])), y, [row, 0])"""
        with kiln.Device("npu-sim") as device:
            parse_kernel("x, y", body)(*np.zeros((2, 64, 1024), "f"))
        return device.stats()["cycles"]

    assert count_cycles(True) < 0.8 * count_cycles(False)


@pytest.mark.parametrize(("reuse", "tile_count"), [(True, 2), (False, 4)])
def test_reuse_alloc_shares_buffers(npu, reuse, tile_count):
    body = "a = kiln.copy_in(x, [0], [64]); b = a * a; c = b + b; kiln.copy_out(c * c, x, [0])"
    kiln.parse(f"@kiln.jit(reuse_alloc={reuse})\ndef k(x): {body}")(x := np.full(64, 3, "f"))
    assert (x[0], npu.stats()["buffer_peak_nbytes"]) == (324, 256 * tile_count)


def test_matmul_uses_only_matrix_pipe(npu, rng):
    a, b = rng.integers(-3, 4, (2, 100, 100)).astype("float16")
    matmul[compute_grid](a, b, c := np.empty((100, 100), "f"), [64, 32, 64])
    np.testing.assert_array_equal(c, a.astype("f") @ b)
    peak_bytes = [npu.stats()[f"{name}_peak_nbytes"] for name in ("buffer", "staging", "accumulator")]
    assert (peak_bytes, npu.stats()["matrix_busy_cycles"]) == ([0, 2 * 64 * 32 * 2, 64 * 64 * 4], 4 * (16 + 32))


def test_global_bandwidth_is_shared(tmp_path):
    cycles = collect_softmax_stats(2, create_npu(tmp_path, global_bytes_per_cycle=256), 512)["cycles"]
    assert 1 <= cycles / (2 * 512 * 4096 / 256) < 1.1


def test_loops_atomics_and_prints(npu, capsys):
    body = """
        for i in range(len(x)):
            kiln.atomic_add(y, x[i], 1)
        old = kiln.atomic_add(y, x, 10)
        print(kiln.block_idx(), old[:2], y[0])"""
    parse_kernel("x, y", body)[2](np.array([1, 0, 1]), y := np.zeros(2, "int32"))
    assert (y.tolist(), capsys.readouterr().out) == ([22, 44], "0 [2 1] 11\n1 [24 12] 22\n")


@pytest.mark.parametrize(
    "view", ["x[s : s + 8]", "x[s : min(ends[i + 1], s + 8)]", "x[s : s + 16 : 2]", "x[at : at + 8]"]
)
def test_short_slice_of_long_array_fits(npu, view):
    body = f"at = 0\nfor i in range(2):\n    s = ends[i]\n    y[i] = kiln.sum({view})\n    at += 9"
    parse_kernel("x, ends, y", body)(np.ones(10**6, "f"), np.array([5, 20, 90]), y := np.zeros(2, "f"))
    assert y.tolist() == [8, 8]


def test_slice_exceeding_its_buffer_is_an_error(npu):
    kernel = parse_kernel("x, ends, y", "y[0] = kiln.sum(x[: min(ends[0], 8)])")
    kernel(np.ones(999, "f"), np.array([-1]), y := np.zeros(1, "f"))
    assert y == 998
    with pytest.raises(kiln.KernelError, match="must not be negative"):
        kernel(np.ones(10**6, "f"), np.array([-1]), y)


def test_masked_lanes_are_not_counted(npu):
    body = "i = kiln.arange(1024)\nkiln.scatter(y, i, kiln.gather(x, i, mask=i < len(x)), mask=i < len(y))"
    parse_kernel("x, y", body)(np.ones(10, "f"), np.ones(7, "f"))
    assert (npu.stats()["load_nbytes"], npu.stats()["store_nbytes"]) == (40, 28)


def test_trace_shows_overlapping_pipes(tmp_path):
    collect_softmax_stats(2, device := kiln.Device("npu-sim"), 1024)
    device.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    core_events = [event for event in events if event["ph"] == "X" and event["pid"] == 1]
    pipes = [[event for event in core_events if event["cat"] == pipe] for pipe in ("load", "vector", "store")]
    assert any(
        max(e["ts"] for e in event_triple) < min(e["ts"] + e["dur"] for e in event_triple)
        for event_triple in itertools.product(*pipes)
    )
    assert pipes[0][0]["args"]["file"] == npu_softmax.__file__
    assert pipes[0][0]["args"]["source"].startswith("t = kiln.copy_in(")
    assert max(e["ts"] + e["dur"] for e in events if e["ph"] == "X") * 1e3 == pytest.approx(device.stats()["cycles"])


def test_trace_escapes_source_text(npu, tmp_path):
    kiln.parse('def k(x):\n    x[:] = x + 1  # </title> & "é" \\ \x01', file='a"<.py')(np.zeros(8))
    for name in ("trace.json", "trace.svg"):
        npu.save_trace(tmp_path / name)
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][-1]["args"]["file"] == 'a"<.py'
    assert any('</title> & "é"' in (element.text or "") for element in ET.parse(tmp_path / "trace.svg").iter())
    with pytest.raises(kiln.LaunchError, match="No such file"):
        npu.save_trace(tmp_path / "missing" / "trace.json")
    with pytest.raises(kiln.LaunchError, match="does not record a trace"):
        kiln.Device("cpu").save_trace(tmp_path / "trace.json")


def test_buffer_overflow_lists_live_buffers(npu):
    x = np.zeros((64, 1024), "f")
    expected_pattern = (
        r"(?s)vector buffer, which has 262144.*bytes +copies +line.* 65536 +2 +\d+ +`t`, \(16, 1024\) of float32"
    )
    with pytest.raises(kiln.CompileError, match=expected_pattern):
        npu_softmax.softmax[2](x, x.copy(), [16, 1024], 2)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (
            "kiln.copy_out(kiln.copy_in(x, [0, 0], [5, 98]), x, [1, 0])",
            kiln.CompileError,
            r"use a tile of shape \(5, 104\)",
        ),
        (
            "x[0, 0] = kiln.sum(kiln.cumsum(kiln.arange(kiln.int_(x[0, 0]))))",
            kiln.CompileError,
            "its size has no upper bound",
        ),
        ("x[0, 0] = kiln.extern('f', 'float32', [])()", kiln.CompileError, "does not support `f`"),
        ("x[0] = kiln.gather(x, (kiln.arange(98), 0))", kiln.KernelError, "index 9 is out of range"),
        ("x[len(x)] = 1", kiln.KernelError, "index 9 is out of range"),
        ("assert x > 0, 'not positive'", kiln.KernelError, "not positive"),
    ],
)
def test_invalid_kernels_are_rejected(npu, body, error, message):
    with pytest.raises(error, match=message):
        parse_kernel("x", body)(np.zeros((9, 98), "f"))


def test_thread_kernels_are_rejected(npu):
    with pytest.raises(kiln.CompileError, match="does not support `sync_threads`"):
        parse_kernel("x", "kiln.sync_threads()")[1, 32](np.zeros(1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "must be JSON"),
        ('{"cores": 2}'.encode("utf-16"), "UTF-8"),
        (b'{"cores": 2,}', "line 1, column 13"),
        (b"[" * 60000, "must be JSON"),
        (b"[]", "must be an object"),
        (b'{"core": 2}', 'no key "core"; its keys are .*"cores"'),
        (b'{"cores": "2"}', "`cores` must be a number"),
        (b'{"cores": 2.5}', "must be an integer"),
        (b'{"alignment": 24}', "power of two"),
        (b'{"pipes": {"load": {"rate": 0}}}', "`pipes/load/rate` must be from"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_machine_description_is_rejected(tmp_path, text, message):
    (tmp_path / "machine.json").write_bytes(text)
    with pytest.raises(kiln.LaunchError, match=message):
        kiln.Device("npu-sim", machine=tmp_path / "machine.json")


def test_machine_description_allows_bom_crlf_and_comments(tmp_path):
    (tmp_path / "saved.json").write_bytes(b'\xef\xbb\xbf{\r\n\t"cores": 2.0 // two\r\n}\r\n')
    loaded_device = kiln.Device("npu-sim", machine=str(tmp_path / "saved.json"))
    assert (
        collect_softmax_stats(2, loaded_device, 64)
        == collect_softmax_stats(2, create_npu(tmp_path, cores=2), 64)
        != collect_softmax_stats(2, rows=64)
    )
    for name, path, message in (("npu-sim", tmp_path / "none", "No such file"), ("cpu", tmp_path, 'only "npu-sim"')):
        with pytest.raises(kiln.LaunchError, match=message):
            kiln.Device(name, machine=path)
