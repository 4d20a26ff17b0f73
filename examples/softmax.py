"""Softmax over the rows of a 256 x 98 matrix, in 5 x 104 tiles on 56 blocks, with two distributions of the rows."""

import numpy as np

import kiln

BLOCKS = 56
TILE = [5, 104]


@kiln.jit
def softmax(x, y, tile: kiln.ConstExpr):
    """Block b handles tiles b, b + block_num(), ... The -inf padding adds 0 to a row's sum, and is not stored."""
    assert x.shape[1] <= tile[1], f"rows of {x.shape[1]} do not fit in a tile of width {tile[1]}"
    first_row, step = kiln.block_idx() * tile[0], kiln.block_num() * tile[0]
    for row in kiln.range(first_row, x.shape[0], step, unroll_factor=2, parallel=True):
        t = kiln.copy_in(x, [row, 0], tile, pad_value=float("-inf"))
        kiln.copy_out(kiln.softmax(t), y, [row, 0])


@kiln.jit
def softmax_from_pointers(
    x_ptr: kiln.GlobalAddress, y_ptr: kiln.GlobalAddress, rows: int, columns: int, tile: kiln.ConstExpr
):
    """Each block handles consecutive rows. Blocks whose rows are out of bounds read and write nothing."""
    x, y = kiln.global_tensor(x_ptr, [rows, columns]), kiln.global_tensor(y_ptr, [rows, columns])
    assert x.shape[1] <= tile[1], f"rows of {x.shape[1]} do not fit in a tile of width {tile[1]}"
    rows_per_block = kiln.ceildiv(rows, kiln.block_num())
    first_row = kiln.block_idx() * rows_per_block
    # Copies are clipped to the view, so a tile that extends past this block's rows does not touch the next block's.
    block_x, block_y = x[first_row : first_row + rows_per_block], y[first_row : first_row + rows_per_block]
    for row in kiln.range(0, rows_per_block, tile[0], unroll_factor=2, parallel=True):
        t = kiln.copy_in(block_x, [row, 0], tile, pad_value=float("-inf"))
        kiln.copy_out(kiln.softmax(t), block_y, [row, 0])


def compute_reference(x: np.ndarray) -> np.ndarray:
    e = np.exp(x.astype(np.float64) - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def main() -> None:
    values = np.random.default_rng(0).standard_normal((256, 98), np.float32)
    x, y = kiln.asarray(values), kiln.empty(values.shape)
    variants = {
        "grid-stride": lambda: softmax[BLOCKS](x, y, TILE),
        "pointers": lambda: softmax_from_pointers[BLOCKS](x, y, *x.shape, TILE),
    }
    for name, run in variants.items():
        y.fill(0)
        run()
        np.testing.assert_allclose(y.numpy(), compute_reference(values), rtol=1e-5)
        print(f"softmax 256 x 98, {name}: correct, {kiln.benchmark(run).median * 1e6:.1f} us per call")


if __name__ == "__main__":
    main()
