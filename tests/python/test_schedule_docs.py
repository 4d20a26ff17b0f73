"""Runs the examples of docs/schedules.md. KILN_UPDATE_GOLDENS=1 regenerates the output shown for each primitive."""

import os
import re
import textwrap
from pathlib import Path

import numpy as np
from helpers import requires_host

import kiln

pytestmark = requires_host

PAGE = Path(__file__).parents[2] / "docs" / "schedules.md"
SHAPES = {"a": (8, 8), "b": (8, 8), "c": (8, 8), "w": (3, 8, 8), "x": (10,), "y": (10,), "ids": (10,)}


def test_primitive_output_matches_manual(rng):
    arrays = {
        name: rng.integers(0, 3, shape).astype("int64" if name == "ids" else "float32")
        for name, shape in SHAPES.items()
    }
    parameters = ", ".join(
        f'{name}: kiln.Var[{array.shape}, "{array.dtype}", "inout"]' for name, array in arrays.items()
    )
    documented_primitives = set()

    def compute_outputs(func):
        copies = [array.copy() for array in arrays.values()]
        func(*copies)
        return np.concatenate([array.ravel() for array in copies])

    def regenerate_block(block):
        input_source, primitives = block.groups()
        kernel = kiln.parse(f"def example({parameters}):\n{textwrap.indent(input_source, '    ')}")
        s = kiln.Schedule(kernel)
        exec(primitives)
        with kiln.Device("interpreter"):
            expected = compute_outputs(kernel)
        np.testing.assert_allclose(compute_outputs(s.func()), expected, rtol=1e-6)
        documented_primitives.update(re.findall(r"\bs\.(\w+)", primitives))
        body = textwrap.dedent(str(s).partition("\n):\n")[2])
        return f"```python\n{input_source}# {primitives}\n{body}```"

    page = re.sub(r"```python\n([^`]*?)# (s\..*)\n[^`]*```", regenerate_block, PAGE.read_text())
    if os.environ.get("KILN_UPDATE_GOLDENS"):
        PAGE.write_text(page)
    assert PAGE.read_text() == page
    assert documented_primitives == {name for name in dir(kiln.Schedule) if not name.startswith("_")} - {"func"}


def test_tensor_expression_example_runs():
    namespace = {"kiln": kiln, "np": np}
    exec(re.findall(r"```python\n([^`]*)```", PAGE.read_text())[-1], namespace)
    assert "padded" not in str(namespace["s"])
