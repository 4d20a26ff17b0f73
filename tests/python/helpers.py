"""Helpers that create test arrays, build kernels, and compare kernels with NumPy."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import numpy_model
import pytest

import kiln

# KILN_DEVICE selects the device on which the kernel tests run.
COMPILED_DEVICE = os.environ.get("KILN_DEVICE", "cpu")
GPU_DEVICE = "cuda-sim" if COMPILED_DEVICE == "cpu" else COMPILED_DEVICE
requires_host = pytest.mark.skipif(COMPILED_DEVICE != "cpu", reason="needs the CPU device or host arrays")

ROOT = Path(__file__).parents[2]
# The CLI is inside the package for a wheel, and otherwise in the checkout's build directory.
_PACKAGED_COMMAND = Path(kiln.__file__).parent / "bin" / "kiln"
COMMAND = _PACKAGED_COMMAND if _PACKAGED_COMMAND.exists() else ROOT / "build" / "release" / "bin" / "kiln"

INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOAT_DTYPES = ["float16", "bfloat16", "float32", "float64"]
NUMERIC_DTYPES = INTEGER_DTYPES + FLOAT_DTYPES
DTYPES = ["bool", *NUMERIC_DTYPES]
LAYOUTS = ["contiguous", "transposed", "sliced", "reversed", "misaligned"]


def is_float(dtype):
    return np.dtype(dtype).name in FLOAT_DTYPES


def sample_array(rng, shape, dtype, with_edge_cases=True):
    """Returns random values. With `with_edge_cases`, they include the limits and special values of `dtype`."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if is_float(dtype):
        values = (rng.standard_normal(shape) * 4).astype(dtype)
        limits = ml_dtypes.finfo(values.dtype)
        edge_cases = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
    else:
        limits = np.iinfo(dtype)
        values = rng.integers(max(limits.min, -20), 21, shape, dtype)
        edge_cases = [0, 1, limits.min, limits.max, max(limits.min, -1), limits.max // 3]
    return np.where(with_edge_cases & (rng.random(shape) < 0.3), rng.choice(np.array(edge_cases, dtype), shape), values)


def copy_with_layout(array, layout):
    """Returns a copy of `array` with the strides or alignment that `layout` names."""
    if layout == "misaligned":
        view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    elif layout == "sliced":
        view = np.zeros([2 * n + 1 for n in array.shape], array.dtype)[(*[slice(1, None, 2)] * array.ndim, ...)]
    else:
        view = np.zeros(array.shape, array.dtype, "F" if layout == "transposed" else "C")
        view = view[(*[slice(None, None, -1 if layout == "reversed" else 1)] * array.ndim, ...)]
    view[...] = array
    return view


def assert_close(actual, expected, ulps=0, scale=0):
    """Asserts an error of at most `ulps`, relative to each expected value or, for sums that may cancel, to `scale`."""
    assert actual.shape == expected.shape
    if not is_float(actual.dtype):
        np.testing.assert_array_equal(actual, expected)
        return
    limits = ml_dtypes.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded_expected = expected.astype(actual.dtype).astype(np.float64)
        absolute_tolerance = ulps * max(scale * float(limits.eps), float(limits.smallest_subnormal))
        np.testing.assert_allclose(
            actual.astype(np.float64), rounded_expected, ulps * float(limits.eps), absolute_tolerance
        )


def check_expression(rng, expression, expected=None, dtype=None, ulps=0, scale=0, **arrays):
    """Checks `expression`, compiled and interpreted, on tiles of contiguous arrays and on views of random layouts."""
    if expected is None:
        expected = numpy_model.evaluate(expression, **arrays)
    dtype = np.dtype(dtype or expected.dtype)
    tile_loads = "; ".join(f"{name} = kiln.copy_in({name}, {[0] * a.ndim}, {a.shape})" for name, a in arrays.items())
    for prelude, layouts in ((tile_loads, LAYOUTS[:1]), ("", LAYOUTS)):
        kernel = kiln.parse(f"""
def check(out, {", ".join(arrays)}):
    {prelude}
    result = {expression}
    assert result.dtype == "{dtype}", f"the result is {{result.dtype}}"
    out[...] = result
""")
        inputs = [copy_with_layout(array, rng.choice(layouts)) for array in arrays.values()]
        for device in ("interpreter", COMPILED_DEVICE):
            out = copy_with_layout(np.ones(expected.shape, dtype), rng.choice(layouts))
            with kiln.Device(device):
                kernel(out, *inputs)
            assert_close(out, expected, ulps, scale)


def parse_kernel(parameters, body):
    return kiln.parse(f"def kernel({parameters}):\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "    "))


def run_python(directory, text, imports="import numpy as np\nimport kiln\n", **environment):
    """Runs `text` as a script in a new process, and returns its stdout."""
    script = directory / "script.py"
    script.write_text(imports + textwrap.dedent(text))
    result = subprocess.run(
        [sys.executable, script], env=os.environ | environment, capture_output=True, text=True, timeout=120, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def compile_cuda_kernel(source, name="k", **options):
    return kiln.link(kiln.Program(textwrap.dedent(source), **options).compile()).get_kernel(name)


def find_line_number(source, marker):
    """Returns the 1-based number of the first line of `source` that contains `marker`."""
    return source[: source.index(marker)].count("\n") + 1


def run_command(*arguments, exit_code=0, **options):
    """Runs `kiln` and asserts its `exit_code`. Returns stdout if that is 0, and otherwise stderr."""
    result = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, check=False, **options
    )
    assert result.returncode == exit_code, result.stdout + result.stderr
    return result.stderr if exit_code else result.stdout
