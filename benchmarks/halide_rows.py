"""Halide implementations of the kernels in row_kernels.py, scheduled by hand for a constant width."""

from typing import Any

import halide as hl


def build_halide_pipeline(name: str, width: int) -> Any:
    """Returns a callable that takes the input, weight, bias and output buffers."""
    x, weight, bias = (hl.ImageParam(hl.Float(32), rank) for rank in (2, 1, 1))
    j, i, lane = hl.Var("j"), hl.Var("i"), hl.Var("lane")
    lanes = hl.get_jit_target_from_environment().natural_vector_size(hl.Float(32))
    r, out = hl.RDom([hl.Range(0, width)]), hl.Func("out")

    def compute_per_row(value: Any) -> Any:
        stage = hl.Func()
        stage[i] = value
        return stage.compute_at(out, i)[i]

    def reduce_row(value: Any, initial: float = 0.0, combine: Any = lambda a, b: a + b) -> Any:
        accumulator, outer, inner = hl.Func(), hl.RVar("outer"), hl.RVar("inner")
        accumulator[i] = hl.f32(initial)
        accumulator[i] = combine(accumulator[i], value)
        partial = accumulator.update().split(r.x, outer, inner, lanes).rfactor(inner, lane)
        partial.compute_at(out, i).vectorize(lane).update().vectorize(lane)
        accumulator.compute_at(out, i).update().atomic().vectorize(inner)
        return accumulator[i]

    if name == "softmax":
        e = hl.Func("e")
        e[j, i] = hl.exp(x[j, i] - reduce_row(x[r.x, i], float("-inf"), hl.max))
        out[j, i] = e[j, i] * compute_per_row(1.0 / reduce_row(e[r.x, i]))
        e.compute_at(out, i).vectorize(j, lanes)
    elif name == "log_softmax":
        row_max = reduce_row(x[r.x, i], float("-inf"), hl.max)
        out[j, i] = x[j, i] - compute_per_row(row_max + hl.log(reduce_row(hl.exp(x[r.x, i] - row_max))))
    elif name == "bias_gelu":
        v = x[j, i] + bias[j]
        out[j, i] = 0.5 * v * (1.0 + hl.erf(v * hl.f32(0.5**0.5)))
    else:
        mean = compute_per_row(reduce_row(x[r.x, i]) / width) if name == "layer_norm" else 0.0
        scale = compute_per_row(
            1.0 / hl.sqrt(reduce_row((x[r.x, i] - mean) * (x[r.x, i] - mean)) / width + hl.f32(1e-5))
        )
        out[j, i] = (x[j, i] - mean) * scale * weight[j] + (bias[j] if name == "layer_norm" else 0.0)
    task = hl.Var("task")
    out.bound(j, 0, width).vectorize(j, lanes)
    out.split(i, task, i, max(1, 16384 // width), hl.TailStrategy.GuardWithIf).parallel(task)
    return out.compile_to_callable([x, weight, bias])
