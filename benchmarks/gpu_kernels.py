"""The Kiln kernels of the GPU benchmark that are not in examples/."""

from collections.abc import Callable
from typing import Any

import kiln


@kiln.jit
def tile_softmax(x, y, tile: kiln.ConstExpr, axis: kiln.ConstExpr):
    start = kiln.block_idx() * tile[1 - axis]
    offsets = [start, 0] if axis == 1 else [0, start]
    kiln.copy_out(kiln.softmax(kiln.copy_in(x, offsets, tile, pad_value=float("-inf")), axis), y, offsets)


@kiln.jit
def row_softmax(x, y):
    y[kiln.block_idx()] = kiln.softmax(x[kiln.block_idx()])


@kiln.jit
def split_column_softmax(x, y, partials, tile: kiln.ConstExpr, writes_output: kiln.ConstExpr):
    """Handles columns too long for on-chip memory. A first launch stores each tile's logsumexp in `partials`."""
    partial_index, column = kiln.block_idx(1), kiln.block_idx(0) * tile[1]
    t = kiln.copy_in(x, [partial_index * tile[0], column], tile, pad_value=float("-inf"))
    if writes_output:
        kiln.copy_out(kiln.exp(t - kiln.copy_in(partials[0], [column], tile[1:])), y, [partial_index * tile[0], column])
    else:
        kiln.copy_out(logsumexp(t), partials[partial_index], [column])


@kiln.jit
def logsumexp(t):
    column_max = kiln.max(t, axis=0)
    return column_max + kiln.log(kiln.sum(kiln.exp(t - column_max), axis=0))


@kiln.jit
def merge_partials(partials, tile: kiln.ConstExpr):
    column = kiln.block_idx() * tile[1]
    kiln.copy_out(logsumexp(kiln.copy_in(partials, [0, column], tile, pad_value=float("-inf"))), partials[0], [column])


@kiln.jit
def transpose(x, y, tile_size: kiln.ConstExpr = 64):
    i, j = kiln.block_idx(0) * tile_size, kiln.block_idx(1) * tile_size
    kiln.copy_out(kiln.copy_in(x, [i, j], [tile_size, tile_size]).T, y, [j, i])


@kiln.jit
def add(a, b, c):
    c[:] = a + b


def create_softmax_variants(x: Any, y: Any, axis: int) -> dict[str, Callable[[], None]]:
    """Returns the launch functions that are applicable to the shape of `x`, by name."""
    length, line_count = x.shape[axis], x.shape[1 - axis]
    padded_length = kiln.ceildiv(length, 8) * 8

    def create_tiled_variant(count: int) -> Callable[[], None]:
        launch = tile_softmax[kiln.ceildiv(line_count, count)]
        return lambda: launch(x, y, [count, padded_length] if axis == 1 else [padded_length, count], axis)

    if axis == 1:
        counts = [count for count in (1, 4, 16, 32) if 1024 <= count * padded_length <= 8192]
        return {"a row": lambda: row_softmax[line_count](x, y)} | {
            f"{count} rows": create_tiled_variant(count) for count in counts
        }
    if counts := [count for count in (8, 16, 32, 128) if count * padded_length <= 1 << 18]:
        return {
            f"{count} columns": create_tiled_variant(count)
            for count in counts
            if count * padded_length <= 1 << 15 or count == 8
        }
    tile = [256, 64]
    grid = kiln.ceildiv(line_count, tile[1]), kiln.ceildiv(length, tile[0])
    partials = kiln.empty((grid[1], line_count), device=kiln.asarray(x).device)

    def launch_split() -> None:
        split_column_softmax[grid](x, y, partials, tile, False)
        merge_partials[kiln.ceildiv(line_count, 8)](partials, [grid[1], 8])
        split_column_softmax[grid](x, y, partials, tile, True)

    return {"in parts": launch_split}
