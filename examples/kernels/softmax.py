"""A kernel file for the command line and for C++. It contains only imports, constants and functions."""

import kiln

TILE = [5, 104]


@kiln.jit
def softmax(x, y, tile: kiln.ConstExpr = TILE):
    assert x.shape[1] <= tile[1], f"rows of {x.shape[1]} do not fit in a tile of width {tile[1]}"
    first, step = kiln.block_idx() * tile[0], kiln.block_num() * tile[0]
    for row in kiln.range(first, x.shape[0], step, unroll_factor=2, parallel=True):
        t = kiln.copy_in(x, [row, 0], tile, pad_value=float("-inf"))
        kiln.copy_out(kiln.softmax(t), y, [row, 0])
