"""Compares the GPU with the CPU on random kernels whose tiles are large enough to be distributed over a block.

As a script, it takes a range of seeds.
"""

import random
import sys

import numpy as np
import pytest
from helpers import GPU_DEVICE

import kiln

EXTENTS = [1, 3, 8, 16, 16, 32, 32, 48, 64, 64, 100]


class TileProgram:
    """All values are small integers, so every dtype and summation order produces the same result."""

    def __init__(self, seed, extents=EXTENTS):
        self.random, self.extents = random.Random(seed), extents
        self.dtype = self.random.choice(["float32", "float32", "float16", "bfloat16", "int32", "float64", "int8"])
        self.has_grid = self.random.random() < 0.7
        self.tiles, self.lines, self.depth, self.name_count = {}, [], 1, 0
        shape = self.random.choices(extents, k=2)
        self.emit(f"total = kiln.zeros({shape}, 'float32')")
        if self.random.random() < 0.6:
            stages = self.random.choice([1, 1, 2, 3])
            self.emit(f"for k in kiln.range(0, n, {self.random.choice([8, 16, 5])}, unroll_factor={stages}):")
            self.depth += 1
        else:
            self.emit("k = n")
        for _ in range(self.random.randint(1, 2)):
            self.emit(f"total += {self.generate_tile(shape, 3)}.astype('float32')")
        self.depth = 1
        result = self.random.choice(["total", "total", "total.T"])
        offsets = f"{self.generate_offset(False)}, {self.generate_offset(False)}"
        self.emit(f"kiln.copy_out({result}, y[kiln.block_idx()], [{offsets}])")
        warp_count = self.random.choice([0, 0, 0, 1, 4, 16])
        self.text = f"@kiln.jit(num_warps={warp_count})\ndef kernel(a, b, y, n):\n" + "\n".join(self.lines)

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def generate_offset(self, in_loop=True):
        return self.random.choice(["0", "0", "16", "-8", "3", "kiln.block_idx() * 32", *["k"] * 3 * in_loop])

    def generate_tile(self, shape, depth):
        key = tuple(shape)
        if key in self.tiles and self.random.random() < 0.4:
            return self.random.choice(self.tiles[key])
        value = (
            self.generate_load(shape)
            if depth == 0 or self.random.random() < 0.15
            else self.generate_operation(shape, depth - 1)
        )
        self.name_count += 1
        self.emit(f"t{self.name_count} = ({value}).astype('{self.dtype}')")
        self.tiles.setdefault(key, []).append(f"t{self.name_count}")
        return f"t{self.name_count}"

    def generate_load(self, shape):
        source, pad = self.random.choice("ab"), self.random.choice([0, 0, 1])
        offsets = f"{self.generate_offset()}, {self.generate_offset()}"
        return f"kiln.copy_in({source}, [{offsets}], {list(shape)}, pad_value={pad})"

    def generate_operation(self, shape, depth):
        (rows, columns), inner_extent, choose = shape, self.random.choice(self.extents), self.random.choice

        def generate_operand(*extents):
            return self.generate_tile(extents or shape, depth)

        def format_wrapped(value):
            return f"({value}).astype('int32') % 5 - 2"

        def generate_reduction(axis):
            source = generate_operand(rows, inner_extent) if axis else generate_operand(inner_extent, columns)
            return f"kiln.{choose(['sum', 'max', 'min'])}({source}.astype('float32'), axis={axis}, keepdims=True)"

        def generate_matmul():
            precision = choose(["ieee", "tf32"])
            left, right = generate_operand(rows, inner_extent), generate_operand(inner_extent, columns)
            return format_wrapped(f"kiln.matmul({left}, {right}, precision='{precision}')")

        return choose(
            [
                lambda: format_wrapped(f"{generate_operand()} {choose('+-*')} {generate_operand()}"),
                lambda: f"kiln.where({generate_operand()} > 0, {generate_operand()}, {generate_operand(1, columns)})",
                lambda: f"{generate_operand(columns, rows)}.T",
                lambda: format_wrapped(f"{generate_operand()} + {generate_reduction(choose([0, 1]))}"),
                lambda: format_wrapped(f"{generate_operand()} + {generate_reduction(choose([0, 1]))}"),
                lambda: format_wrapped(f"{generate_operand()} + kiln.sum({generate_operand()}.astype('float32'))"),
                lambda: format_wrapped(f"kiln.cumsum({generate_operand()}.astype('int32'), axis={choose([0, 1])})"),
                lambda: f"kiln.sort({generate_operand()}, axis={choose([0, 1])})",
                lambda: f"{generate_operand(columns, rows)}.reshape({list(shape)})",
                lambda: f"{generate_operand(rows + 1, columns)}[1:, ::-1]",
                generate_matmul,
                generate_matmul,
            ]
        )()


def check_seed(seed, device=GPU_DEVICE, oracle="cpu", extents=EXTENTS):
    program, rng = TileProgram(seed, extents), np.random.default_rng(seed)
    width, n = int(rng.choice([128, 128, 96, 77])), int(rng.choice([0, 16, 48, 37]))
    a, b = rng.integers(-2, 3, (2, 112, width)).astype(program.dtype)
    b = np.asfortranarray(b) if seed % 2 else b
    block_count = 2 if program.has_grid else 1
    kernel, results = kiln.parse(program.text), np.zeros((2, block_count, 112, width), "f")
    for name, y in zip((oracle, device), results, strict=True):
        with kiln.Device(name):
            kernel[block_count](a, b, y, n)
    np.testing.assert_array_equal(results[1], results[0], f"seed {seed}, {width=}, {n=}\n{program.text}")


@pytest.mark.parametrize("seed", range(30))
def test_gpu_matches_cpu(seed):
    check_seed(seed)


if __name__ == "__main__":
    for current_seed in range(*map(int, sys.argv[1:])):
        try:
            check_seed(current_seed)
        except (AssertionError, kiln.Error) as error:
            print(current_seed, error, flush=True)
