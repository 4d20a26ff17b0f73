"""The Triton kernels of the GPU benchmark."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl


@triton.jit
def one_pass_softmax(x, y, line_count, length, line_stride, element_stride, count: tl.constexpr, width: tl.constexpr):
    line = tl.program_id(0).to(tl.int64) * count + tl.arange(0, count)[:, None]
    index = tl.arange(0, width)[None, :]
    offsets, mask = line * line_stride + index * element_stride, (line < line_count) & (index < length)
    t = tl.load(x + offsets, mask, other=float("-inf"))
    e = tl.exp(t - tl.max(t, 1, keep_dims=True))
    tl.store(y + offsets, e / tl.sum(e, 1, keep_dims=True), mask)


@triton.jit
def two_pass_softmax(x, y, line_count, length, line_stride, element_stride, count: tl.constexpr, width: tl.constexpr):
    line = tl.program_id(0).to(tl.int64) * count + tl.arange(0, count)[:, None]
    row_max, row_sum = tl.full([count, 1], -3e38, tl.float32), tl.zeros([count, 1], tl.float32)
    for start in range(0, length, width):
        index = start + tl.arange(0, width)[None, :]
        t = tl.load(
            x + line * line_stride + index * element_stride, (line < line_count) & (index < length), other=float("-inf")
        )
        new_max = tl.maximum(row_max, tl.max(t, 1, keep_dims=True))
        row_sum = row_sum * tl.exp(row_max - new_max) + tl.sum(tl.exp(t - new_max), 1, keep_dims=True)
        row_max = new_max
    for start in range(0, length, width):
        index = start + tl.arange(0, width)[None, :]
        offsets, mask = line * line_stride + index * element_stride, (line < line_count) & (index < length)
        tl.store(y + offsets, tl.exp(tl.load(x + offsets, mask) - row_max) / row_sum, mask)


def create_softmax_variants(x: torch.Tensor, y: torch.Tensor, axis: int) -> dict[str, Callable[[], object]]:
    length, line_count = x.shape[axis], x.shape[1 - axis]
    width = triton.next_power_of_2(length)
    count = max(2048 // width, 1 if axis == 1 else 8)
    kernel, width = (one_pass_softmax, width) if count * width <= 32768 else (two_pass_softmax, 8192 // count)
    launch = kernel[(triton.cdiv(line_count, count),)]
    arguments = (x, y, line_count, length, x.stride(1 - axis), x.stride(axis))
    warp_counts = (4, 8) if count * width <= 4096 else (16, 32)
    return {f"{n} warps": lambda n=n: launch(*arguments, count, width, num_warps=n) for n in warp_counts}


@triton.jit
def transr(heads, tails, kinds, entity, relation, projection, score, dim: tl.constexpr, step: tl.constexpr):
    b, d = tl.program_id(0), tl.arange(0, dim)
    head, tail, kind = tl.load(heads + b), tl.load(tails + b), tl.load(kinds + b)
    projected = tl.load(relation + kind * dim + d)
    for start in range(0, dim, step):
        k = start + tl.arange(0, step)
        difference = tl.load(entity + head * dim + k) - tl.load(entity + tail * dim + k)
        projected += tl.sum(difference[:, None] * tl.load(projection + (kind * dim + k[:, None]) * dim + d), 0)
    tl.store(score + b, tl.sum(tl.abs(projected)))


@triton.jit
def matmul(a, b, c, size, block_m: tl.constexpr, block_k: tl.constexpr, block_n: tl.constexpr):
    """Multiplies square matrices. `size` must be a multiple of each tile extent."""
    i = tl.program_id(0) * block_m + tl.arange(0, block_m)[:, None]
    j = tl.program_id(1) * block_n + tl.arange(0, block_n)[None, :]
    accumulator = tl.zeros([block_m, block_n], tl.float32)
    for start in range(0, size, block_k):
        k = start + tl.arange(0, block_k)
        accumulator = tl.dot(tl.load(a + i * size + k[None, :]), tl.load(b + k[:, None] * size + j), accumulator)
    tl.store(c + i * size + j, accumulator.to(tl.float16))


@triton.jit
def add(a, b, c, size: tl.constexpr):
    i = tl.arange(0, size)
    tl.store(c + i, tl.load(a + i) + tl.load(b + i))
