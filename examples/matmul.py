"""A tiled matmul. Zero-padded loads and clipped stores handle sizes that are not multiples of the tile shape."""

import argparse

import numpy as np

import kiln

# On a GPU, the accumulator is in registers and the operand tiles are in shared memory.
GPU_TILES = {"float32": [128, 16, 128], "float16": [128, 64, 256]}


@kiln.jit
def matmul(a, b, c, tile: kiln.ConstExpr):
    tile_m, tile_k, tile_n = tile
    i, j = kiln.block_idx(0) * tile_m, kiln.block_idx(1) * tile_n
    accumulator = kiln.zeros([tile_m, tile_n], "float32")
    for k in range(0, a.shape[1], tile_k):
        accumulator += kiln.copy_in(a, [i, k], [tile_m, tile_k]) @ kiln.copy_in(b, [k, j], [tile_k, tile_n])
    kiln.copy_out(accumulator, c, [i, j])


def choose_cpu_tile(m: int, k: int, n: int) -> list[int]:
    """Returns a tile shape of at most 512 x 256 x 512 that balances the threads and fills whole vectors per row."""
    m_tile_count, k_tile_count, n_tile_count = kiln.ceildiv(m, 512), kiln.ceildiv(k, 256), kiln.ceildiv(n, 512)
    while m_tile_count * n_tile_count % kiln.thread_count() and m > 96 * m_tile_count:
        m_tile_count += 1
    return [
        2 * kiln.ceildiv(m, 2 * m_tile_count),
        kiln.ceildiv(k, k_tile_count),
        16 * kiln.ceildiv(n, 16 * n_tile_count),
    ]


def compute_grid(arguments: dict) -> tuple[int, int]:
    (height, width), (tile_m, _, tile_n) = arguments["c"].shape, arguments["tile"]
    return kiln.ceildiv(height, tile_m), kiln.ceildiv(width, tile_n)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=3, default=[1000, 1023, 1021], metavar=("M", "K", "N"))
    parser.add_argument("--dtype", choices=list(GPU_TILES), default="float32", help="float16 uses tensor cores")
    options = parser.parse_args()

    rng, (m, k, n) = np.random.default_rng(0), options.sizes
    left, right = (rng.standard_normal(shape).astype(options.dtype) for shape in ((m, k), (k, n)))
    a, b, c = kiln.asarray(left), kiln.asarray(right), kiln.empty((m, n))
    tile = choose_cpu_tile(m, k, n) if kiln.Device.current().name == "cpu" else GPU_TILES[options.dtype]
    timing = kiln.benchmark(lambda: matmul[compute_grid](a, b, c, tile))
    np.testing.assert_allclose(c.numpy(), left.astype(np.float64) @ right, atol=1e-3)
    print(f"matmul {m} x {k} x {n}: correct, {2e-9 * m * k * n / timing.median:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
