"""Optimised PyTorch, JAX, Numba and Halide implementations of the kernels in row_kernels.py."""

import functools
import math
from collections.abc import Callable
from typing import Any

import halide as hl
import jax
import jax.numpy as jnp
import numba
import numpy as np
import torch
import torch.nn.functional as F
from halide_rows import build_halide_pipeline
from harness import Candidates


def run_torch(name: str, x: Any, y: Any, weight: Any, bias: Any) -> Any:
    """Passes `out=` wherever PyTorch supports it. With float64 tensors, this also computes the reference."""
    if name == "softmax":
        return torch.softmax(x, -1, out=y)
    if name == "log_softmax":
        return torch.log_softmax(x, -1, out=y)
    if name == "layer_norm":
        return F.layer_norm(x, x.shape[1:], weight, bias)
    if name == "rms_norm":
        return F.rms_norm(x, x.shape[1:], weight, 1e-5)
    return torch.ops.aten.gelu_(torch.add(x, bias, out=y))


JAX_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "softmax": lambda x, w, b: jax.nn.softmax(x),
    "log_softmax": lambda x, w, b: jax.nn.log_softmax(x),
    "layer_norm": lambda x, w, b: jax.nn.standardize(x, epsilon=1e-5) * w + b,
    "rms_norm": lambda x, w, b: x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * w,
    "bias_gelu": lambda x, w, b: jax.nn.gelu(x + b, approximate=False),
}


def create_jax_variants(name: str, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Candidates:
    inputs = [jnp.asarray(array) for array in (x, weight, bias)]
    allocating_function = jax.jit(JAX_FUNCTIONS[name])
    donating_function = jax.jit(
        lambda _out, *arguments: JAX_FUNCTIONS[name](*arguments), donate_argnums=0, keep_unused=True
    )
    out = jnp.zeros_like(inputs[0])

    def run_with_donation() -> Any:
        nonlocal out
        out = donating_function(out, *inputs).block_until_ready()
        return out

    return {"jax": lambda: allocating_function(*inputs).block_until_ready(), "jax, donated output": run_with_donation}


@functools.cache
def compile_numba_kernel(name: str) -> Any:
    is_softmax = "softmax" in name
    is_log_softmax = name == "log_softmax"
    is_norm = "norm" in name
    subtracts_mean = name == "layer_norm"
    f32 = np.float32

    @numba.njit(parallel=True, fastmath=True)
    def kernel(x: Any, y: Any, weight: Any, bias: Any) -> Any:
        n = x.shape[1]
        for i in numba.prange(x.shape[0]):
            shift, total = f32(0), f32(0)
            if is_softmax:
                shift = x[i, 0]
                for j in range(n):
                    shift = max(shift, x[i, j])
                for j in range(n):
                    y[i, j] = np.exp(x[i, j] - shift)
                    total += y[i, j]
                scale, shift = f32(1) / total, shift + np.log(total)
                for j in range(n):
                    y[i, j] = x[i, j] - shift if is_log_softmax else y[i, j] * scale
            elif is_norm:
                for j in range(n if subtracts_mean else 0):
                    shift += x[i, j]
                shift /= f32(n)
                for j in range(n):
                    total += (x[i, j] - shift) ** 2
                scale = f32(1) / np.sqrt(total / f32(n) + f32(1e-5))
                for j in range(n):
                    y[i, j] = (x[i, j] - shift) * scale * weight[j] + (bias[j] if subtracts_mean else f32(0))
            else:
                for j in range(n):
                    v = x[i, j] + bias[j]
                    y[i, j] = f32(0.5) * v * (f32(1) + math.erf(v * f32(0.5**0.5)))
        return y

    return kernel


def create_baselines(name: str, x: np.ndarray, y: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Candidates:
    tensors = [torch.from_numpy(array) for array in (x, y, weight, bias)]
    pipeline, buffers = build_halide_pipeline(name, x.shape[1]), [hl.Buffer(array) for array in (x, weight, bias, y)]
    return {
        "torch": lambda: run_torch(name, *tensors),
        **create_jax_variants(name, x, weight, bias),
        "numba": lambda: compile_numba_kernel(name)(x, y, weight, bias),
        "halide": lambda: pipeline(*buffers) or y,
    }


def compute_reference(name: str, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return np.asarray(run_torch(name, *(torch.tensor(array, dtype=torch.float64) for array in (x, x, weight, bias))))
