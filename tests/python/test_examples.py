import runpy

import attention
import numpy as np
import pytest
from gpt2 import GPT2
from helpers import COMPILED_DEVICE, GPU_DEVICE, ROOT
from online_softmax import online_softmax
from softmax import compute_reference, softmax, softmax_from_pointers

import kiln

SIMULATOR_OPTIONS = {
    "attention": "--length 100",
    "fractal": "--size 100 50",
    "layer_norm": "--rows 9",
    "matmul": "--sizes 130 70 150",
    "online_softmax": "--rows 2",
    "softmax_threads": "--rows 1000 --columns 5",
    "transr": "--triples 40 --dim 64",
}
NPU_EXAMPLES = ["attention", "layer_norm", "matmul", "online_softmax", "softmax"]
# On hardware, the other examples are fast enough with their default options.
HARDWARE_OPTIONS = {"fractal": "--format ptx", "softmax_threads": "--columns 50"}


def list_devices(stem):
    if stem == "gpt2":
        return []
    if stem.startswith(("npu_", "vta_")):
        return ["cpu"] * (COMPILED_DEVICE == "cpu")
    # "sm_90" simulates the same code as "cuda-sim", and also compiles it with NVRTC.
    return [
        COMPILED_DEVICE,
        *["sm_80", "sm_90", *["npu-sim"] * (stem in NPU_EXAMPLES)] * (COMPILED_DEVICE == "cpu"),
    ]


@pytest.mark.parametrize(
    ("stem", "name"),
    [(path.stem, name) for path in sorted(ROOT.glob("examples/*.py")) for name in list_devices(path.stem)],
)
def test_example_passes_its_own_check(stem, name, capsys, monkeypatch, tmp_path):
    path = ROOT / "examples" / f"{stem}.py"
    options = HARDWARE_OPTIONS if name in ("cpu", "cuda") else SIMULATOR_OPTIONS
    monkeypatch.setattr("sys.argv", [str(path), *options.get(path.stem, "").split()])
    monkeypatch.chdir(tmp_path)
    with kiln.Device(name) as device:
        runpy.run_path(str(path), run_name="__main__")
    assert "correct" in capsys.readouterr().out
    if name.startswith("sm_"):
        assert device.stats()["registers"] > 0
        assert device.stats()["spill_nbytes"] == 0


@pytest.mark.parametrize(
    ("rows", "columns", "block_count"), [(256, 98, 56), (1, 1, 3), (37, 104, 2), (0, 5, 4), (301, 17, 7)]
)
def test_grid_stride_and_pointer_softmax(device, rng, rows, columns, block_count):
    x = rng.standard_normal((rows, columns), "f") * 10
    y = np.zeros((2, rows + 1, columns), "f")
    softmax[block_count](x, y[0, :rows], [5, 104])
    softmax_from_pointers[block_count](x, y[1], rows, columns, [5, 104])
    np.testing.assert_allclose(y[:, :rows], [compute_reference(x)] * 2, rtol=1e-5, atol=1e-37)
    assert not y[:, rows].any()


def test_online_softmax_with_leading_negative_infinity(device, rng):
    x = rng.standard_normal((3, 301), "f") - 200
    x[0, :64], x[1, :300] = -np.inf, -np.inf
    y = np.empty_like(x)
    online_softmax[3](x, y, 32)
    np.testing.assert_allclose(y, compute_reference(x), rtol=1e-5)


@pytest.mark.parametrize("name", sorted({COMPILED_DEVICE, GPU_DEVICE}))
def test_gpt2_cached_decoding_matches_interpreter_prefill(name, rng):
    layer_shapes = {
        "ln_1": [8],
        "ln_2": [8],
        "attn.c_attn": [8, 24],
        "attn.c_proj": [8, 8],
        "mlp.c_fc": [8, 32],
        "mlp.c_proj": [32, 8],
    }
    shapes = {"wte": [11, 8], "wpe": [20, 8], "ln_f": [8]} | {
        f"h.{i}.{k}": v for i in (0, 1) for k, v in layer_shapes.items()
    }
    weights = {
        f"{k}.{part}": rng.normal(0, 0.5, v[first_axis:])
        for k, v in shapes.items()
        for part, first_axis in (("weight", 0), ("bias", -1))
    }
    config, ids = {"n_head": 2, "n_layer": 2, "layer_norm_epsilon": 1e-5}, rng.integers(0, 11, 19)
    with kiln.Device("interpreter"):
        expected = GPT2(weights, config).run(ids, 0, kiln.empty((3, 11))).numpy()
    with kiln.Device(name):
        model = GPT2(weights, config)
        actual = [
            model.run(ids[start:end], start, kiln.empty((1, 11))).numpy()[0]
            for start, end in ((0, 17), (17, 18), (18, 19))
        ]
        assert [*model.generate(ids[:17], 1)] == [expected[0].argmax()]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_float16_attention_rounds_only_its_result(rng):
    q, k, v = rng.standard_normal((3, 2, 100, 48)).astype("float16")
    attention.attention[attention.compute_grid](q, k, v, out := np.zeros_like(q), 48, 32, 32)
    np.testing.assert_allclose(out, attention.compute_reference(q, k, v), rtol=2**-11, atol=1e-5)
