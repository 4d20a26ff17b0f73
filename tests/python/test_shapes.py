import numpy as np
import pytest
from helpers import DTYPES, check_expression, sample_array


@pytest.mark.parametrize(
    "expression",
    [
        "a[1]",
        "a[-1, 2:, ::3]",
        "a[:, ::-1, 30:2:-2]",
        "a[..., 100:]",
        "a[:, None, -100:100, 5]",
        "a[1, 2, 3]",
        "a - a[:, 2:3] * a[..., -1:]",
        "a.T",
        "a.transpose(1, 0, 2)",
        "kiln.transpose(a[0])",
        "a.reshape(-1)",
        "a.T.reshape(7, -1, 3)",
        "kiln.reshape(a[:, 1:], (4, 63))",
        "kiln.broadcast_to(a[0, :, :1], (2, 5, 18))",
        "kiln.concatenate([a, a[:1] + 1])",
        "kiln.concatenate([a[..., :3], a, a[..., ::2]], axis=-1)",
        "kiln.stack([a[0], a[2]], axis=1)",
        "kiln.squeeze(kiln.expand_dims(a, 2), 2)",
        "a[0, 0][kiln.arange(20, 0, -3)]",
        "a[kiln.arange(3), kiln.arange(3) + 1, 4]",
    ],
)
def test_indexing_and_shape_operations(rng, expression):
    check_expression(rng, expression, a=sample_array(rng, (3, 5, 21), "int32"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_shape_operations_for_each_dtype(rng, dtype):
    expression = "kiln.concatenate([a.T, kiln.broadcast_to(a[:, 3], (2, 5))]).reshape(5, -1)[:, ::-1]"
    check_expression(rng, expression, a=sample_array(rng, (5, 21), dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_constructors(rng, dtype):
    expected = np.stack([np.full((3, 19), value, dtype) for value in (0, 0, 1, 7)])
    calls = [
        f"kiln.{name}((3, 19), {value}'{dtype}')"
        for name, value in [("zeros", ""), ("empty", ""), ("ones", ""), ("full", "7, ")]
    ]
    check_expression(rng, f"kiln.stack([{', '.join(calls)}])", expected)


@pytest.mark.parametrize("bounds", ["0", "19", "3, 40", "40, 3, -5", "5, 2"])
def test_arange(rng, bounds):
    check_expression(rng, f"kiln.arange({bounds})")
