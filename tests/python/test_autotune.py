"""Tests of `@kiln.autotune`."""

import array
import functools
import io
import json
import multiprocessing
import pickle
import shutil
import sys
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ROOT, parse_kernel, requires_host
from softmax import compute_reference, softmax

import kiln
from kiln._trials import Snapshot

# The loop cannot be optimised away, so the run time grows with `steps`.
CONFIGS = [{"steps": 1_000_000}, {"steps": 1}, {"steps": 300_000}]


@pytest.fixture(autouse=True)
def tuning_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_TUNING_DIR", str(tmp_path / "results"))
    return tmp_path / "results"


class FailingExecutor(Executor):
    def submit(self, *_):
        raise AssertionError("the kernel was tuned again")


def create_busy_kernel():
    body = """
        assert x[0] < 3, "not restored"
        h = x[0]
        for _ in range(steps):
            h = h * h + 1
        y[0] = h
        x[0] += by
    """
    return parse_kernel("x, y, by=1, *, steps: kiln.ConstExpr", body)


def create_arrays(length=1):
    return kiln.zeros(length, "int64"), kiln.zeros(length, "int64")


@pytest.mark.parametrize("pool", [None, ThreadPoolExecutor, ProcessPoolExecutor])
def test_best_config_runs_once_on_caller_arrays(pool):
    options = {"mp_context": multiprocessing.get_context("spawn")} if pool is ProcessPoolExecutor else {}
    executor = pool and pool(2, **options)
    tuned_kernel = kiln.autotune(CONFIGS, executor=executor)(create_busy_kernel())
    x, y = create_arrays()
    tuned_kernel(x, y, by=2)
    assert (x.numpy()[0], y.numpy()[0], tuned_kernel.best_config) == (2, 1, {"steps": 1})
    assert [trial.reason for trial in tuned_kernel.trials] == [None] * 3
    if executor:
        executor.shutdown()


@requires_host
def test_trials_preserve_strides_and_aliasing():
    kernel = parse_kernel("x, y, k: kiln.ConstExpr", "y[1] = 5\nassert x[0] == 3 and x[1] == 5\ny[0] = 4")
    base_array = np.arange(4)
    kiln.autotune([{"k": 0}])(kernel)(base_array[::-2], base_array[::-2])
    np.testing.assert_array_equal(base_array, [0, 5, 2, 4])


@requires_host
@pytest.mark.parametrize(
    "subscript", [..., np.s_[::-2, 1::3], np.s_[3:3], np.s_[2, 3, ...], np.s_[1:, None, ::-1]], ids=str
)
def test_pickled_snapshot_preserves_layout_and_contents(subscript):
    original = kiln.asarray(np.arange(600, dtype=np.float32).reshape(20, 30)[subscript])
    snapshot = pickle.loads(pickle.dumps(Snapshot(original)))
    restored = kiln.Array(snapshot.create_copy(kiln.Device("cpu")))
    assert restored.strides == original.strides
    assert restored.size == 0 or restored.numpy().ctypes.data % 64 == original.numpy().ctypes.data % 64
    np.testing.assert_array_equal(restored.numpy(), original.numpy())


@requires_host
def test_trials_do_not_modify_buffer_arguments():
    x = array.array("q", [0])
    kiln.autotune(CONFIGS[1:2])(create_busy_kernel())(x, np.zeros(1, int))
    assert x[0] == 1


def test_results_are_cached_by_key_and_source(tuning_directory):
    kiln.autotune(CONFIGS)(create_busy_kernel())(*create_arrays())
    reloaded_kernel = kiln.autotune(CONFIGS, executor=FailingExecutor())(create_busy_kernel())
    reloaded_kernel(*create_arrays(), 2)
    assert reloaded_kernel.best_config == {"steps": 1}
    for tuned_kernel, arguments in [
        (reloaded_kernel, create_arrays(2)),
        (kiln.autotune(CONFIGS[:2], executor=FailingExecutor())(create_busy_kernel()), create_arrays()),
        (
            kiln.autotune(CONFIGS, executor=FailingExecutor())(parse_kernel("x, y, by=1, *, steps", "pass")),
            create_arrays(),
        ),
    ]:
        with pytest.raises(AssertionError, match="tuned again"):
            tuned_kernel(*arguments)
    keyed_kernel = kiln.autotune(CONFIGS[1:2], key=lambda x, y: len(x) // 10)(create_busy_kernel())
    for length in (1, 2, 10):
        keyed_kernel(*create_arrays(length))
    assert len([*tuning_directory.iterdir()]) == 3


@pytest.mark.parametrize("contents", ["", "[]", '{"format": 1, "trials": []}', '{"format": 2}'])
def test_corrupt_result_is_replaced_and_newer_format_is_kept(tuning_directory, contents):
    kiln.autotune(CONFIGS[1:2])(create_busy_kernel())(*create_arrays())
    (path,) = tuning_directory.iterdir()
    path.write_text(contents)
    kiln.autotune(CONFIGS[1:2])(create_busy_kernel())(*create_arrays())
    assert json.loads(path.read_text())["format"] == (2 if "2" in contents else 1)


def test_unwritable_tuning_directory_only_warns(tuning_directory):
    tuning_directory.touch()
    x, y = create_arrays()
    with pytest.warns(UserWarning, match="only for this process"):
        kiln.autotune(CONFIGS[1:2])(create_busy_kernel())(x, y)
    assert y.numpy()[0] == 1


@requires_host
def test_format_1_sample_is_loaded(tuning_directory):
    """The sample file is never regenerated, so this checks that every later release can read it."""
    shutil.copytree(ROOT / "tests" / "samples" / "tuning", tuning_directory)
    kernel = kiln.parse("def fill(x, value: kiln.ConstExpr): x[:] = value")
    tuned_kernel = kiln.autotune([{"value": 1}, {"value": "a"}, {"value": 2}], executor=FailingExecutor())(kernel)
    x = np.zeros(3)
    with kiln.Device("interpreter"):
        tuned_kernel(x)
    np.testing.assert_array_equal(x, 1)
    assert [trial.cost for trial in tuned_kernel.trials] == [2.16071875e-06, None, 2.1716875e-06]
    assert "must be a number" in tuned_kernel.trials[1].reason


@requires_host
def test_accelerator_is_tuned_by_cycles_and_skips_overflowing_configs(rng):
    x, y = rng.standard_normal((2, 512, 1024), "f")
    tuned_kernel = kiln.autotune([{"tile": [rows, 1024]} for rows in (128, 1, 4)])(softmax)
    with kiln.Device("npu-sim") as device:
        tuned_kernel[lambda arguments: min(8, 512 // arguments["tile"][0])](x, y)
    np.testing.assert_allclose(y, compute_reference(x), rtol=1e-5)
    assert "vector" in tuned_kernel.trials[0].reason
    assert device.stats()["load_nbytes"] == x.nbytes
    assert round(min(trial.cost for trial in tuned_kernel.trials[1:])) == device.stats()["cycles"]


def test_schedules_and_jit_options(rng):
    has_warp_option = []

    def apply_schedule(s, factor):
        has_warp_option.append("num_warps=2" in str(s))
        s.split("i", factor)

    configs = [{"factor": 0}, {"factor": 8, "num_warps": 2}, {"factor": 4, "num_warps": 3}]
    tuned_kernel = kiln.autotune(configs, schedule=apply_schedule)(
        parse_kernel("x", "for i in range(len(x)): x[i] *= 2")
    )
    x = kiln.full(100, 1.0)
    tuned_kernel(x)
    tuned_kernel(x=x)
    np.testing.assert_array_equal(x.numpy(), 4)
    assert has_warp_option == [False, True]
    assert tuned_kernel.best_config is configs[1]
    assert "factor" in tuned_kernel.trials[0].reason
    assert "num_warps" in tuned_kernel.trials[2].reason


OFFSET = 1


@kiln.autotune([{"block": 32}, {"block": 2048}, {"block": 64, "reuse_alloc": False}])
@kiln.jit
def fill_offset(y, block: kiln.ConstExpr):
    y[kiln.block_idx() * block + kiln.thread_idx()] = OFFSET


def test_thread_kernel_is_tuned_and_sees_changed_global(monkeypatch):
    y = kiln.zeros(2048, "int32")
    for value in (1, 2):
        monkeypatch.setitem(globals(), "OFFSET", value)
        fill_offset[lambda arguments: 2048 // arguments["block"], lambda arguments: arguments["block"]](y)
        np.testing.assert_array_equal(y.numpy(), value)
    assert "1024" in fill_offset.trials[1].reason


def test_invalid_usage_is_rejected():
    kernel, x = parse_kernel("x, n: kiln.ConstExpr", "x[n] = 1"), kiln.zeros(1)
    for configs, arguments, error, message in [
        ([{"n": 1}, {"n": 2}], {}, kiln.KernelError, r"(?s)no configuration of `kernel` can run.*With \{'n': 2\}"),
        ([{"m": 1}], {}, kiln.CompileError, "`m` is not a parameter"),
        ([{"n": 0}], {"n": 0}, kiln.LaunchError, "`n` is tuned"),
        ([{"n": 0, "num_warps": "4"}], {}, kiln.CompileError, "small integers or bools"),
        (kernel, {}, kiln.CompileError, "needs configurations"),
        ([], {}, kiln.CompileError, "at least one"),
    ]:
        with pytest.raises(error, match=message):
            kiln.autotune(configs)(kernel)(x, **arguments)
    with pytest.raises(kiln.CompileError, match=r"must decorate a `@kiln\.jit` kernel"):
        kiln.autotune([{}])(lambda x: x)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_is_shown_only_on_terminal(monkeypatch, is_terminal):
    monkeypatch.setattr(sys, "stderr", type("Screen", (io.StringIO,), {"isatty": lambda _: is_terminal})())
    kiln.autotune([{"steps": 1}, {"steps": 2}])(create_busy_kernel())(*create_arrays())
    assert (f"Tuning kernel [{'#' * 12:24}] 1/2" in sys.stderr.getvalue()) == is_terminal == bool(sys.stderr.getvalue())


SIZE = 8


@kiln.autotune([{"size": 8}, {"size": 16}])
@kiln.jit
def scale_by_size(x, size: kiln.ConstExpr, y):
    assert size == SIZE
    print("launched")
    y[0] = x[0] * size


def test_invalidated_best_config_is_retuned(monkeypatch, capsys):
    x, y = kiln.full(1, 1), kiln.zeros(1)
    for size in (8, 16):
        monkeypatch.setitem(globals(), "SIZE", size)
        scale_by_size(x, y)
        assert y.numpy()[0] == size
        assert capsys.readouterr().out == "launched\n"


def test_partial_schedules_have_separate_cache_entries(tuning_directory):
    def apply_split(s, factor):
        s.split("i", factor)

    kernel = parse_kernel("x", "for i in range(len(x)): x[i] = 1")
    for factor in (2, 4):
        kiln.autotune([{}], schedule=functools.partial(apply_split, factor=factor))(kernel)(kiln.zeros(8))
    assert len([*tuning_directory.iterdir()]) == 2
