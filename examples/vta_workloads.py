"""The workloads of VTA's own instruction tests, a matmul larger than its buffers, and a layer of ResNet-18.

The last axis of a tensor holds VTA's 16 lanes, and the last two axes of the weights hold its 16 x 16 blocks.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kiln

# A function, its inputs, and its expected output.
Workload = tuple[kiln.Func, list[np.ndarray], np.ndarray]


def create_copy(tensor: kiln.Tensor, name: str) -> kiln.Tensor:
    return kiln.compute(tensor.shape, lambda *i: tensor[i], name=name)


def create_int8_output(tensor: kiln.Tensor) -> kiln.Tensor:
    return kiln.compute(tensor.shape, lambda *i: tensor[i].astype("int8"), name="y")


def quantise(accumulator: Any, library: Any = kiln) -> Any:
    return library.minimum(library.maximum(accumulator >> 8, 0), 127)


def create_elementwise(
    rng: np.random.Generator, size: tuple[int, int], input_count: int, formula: Callable[..., Any]
) -> Workload:
    """`formula` takes the module `kiln` or `numpy`, followed by one element of each input."""
    inputs = [kiln.placeholder((*size, 1, 16), "int32", name=name) for name in "ab"[:input_count]]
    loaded_inputs = [create_copy(tensor, f"loaded_{index}") for index, tensor in enumerate(inputs)]
    result = kiln.compute(
        inputs[0].shape, lambda *i: formula(kiln, *[tensor[i] for tensor in loaded_inputs]), name="result"
    )
    y = create_int8_output(result)
    s = kiln.Schedule(kiln.func([*inputs, y]))
    for tensor in (*loaded_inputs, result):
        s.set_scope(tensor, "acc")
        s.pragma(tensor.axis[0], "alu" if tensor is result else "dma_copy")
    s.pragma(y.axis[0], "dma_copy")
    values = list(rng.integers(-300, 300, (input_count, *size, 1, 16), np.int32))
    return s.func(), values, formula(np, *values).astype(np.int8)


def schedule_tiles(tensors: list[kiln.Tensor], depth: kiln.ReduceAxis, tile: list[int], stages: int) -> kiln.Func:
    """Tiles the leading axes of the result and the reduction axis `depth`, and loads the operands per tile."""
    x, w, inputs, weights, accumulator = tensors
    result = kiln.compute(accumulator.shape, lambda *i: quantise(accumulator[i]), name="result")
    y = create_int8_output(result)
    s = kiln.Schedule(kiln.func([x, w, y]))
    outer, inner = zip(*[s.split(axis, size) for axis, size in zip(y.axis, tile[:-1], strict=False)], strict=True)
    s.reorder([*outer, *inner])
    s.compute_at(result, outer[-1])
    s.compute_at(accumulator, outer[-1])
    depth_outer, _ = s.split(depth, tile[-1])
    s.reorder([depth_outer, *accumulator.axis])
    for tensor, scope in ((inputs, "inp"), (weights, "wgt")):
        s.compute_at(tensor, depth_outer)
        s.set_scope(tensor, scope)
        s.pragma(tensor.axis[0], "dma_copy")
    for tensor, pragma in ((accumulator, "gemm"), (result, "alu")):
        s.set_scope(tensor, "acc")
        s.pragma(tensor.axis[0], pragma)
    s.pragma(inner[0], "dma_copy")
    s.pipeline(outer[-1], stages)
    s.pipeline(depth_outer, stages)
    return s.func()


def create_matmul(rng: np.random.Generator, m: int, n: int, k: int, tile: list[int], stages: int = 2) -> Workload:
    """`n` and `k` are in units of 16-element blocks."""
    x, w = kiln.placeholder((m, k, 16), "int8", name="x"), kiln.placeholder((n, k, 16, 16), "int8", name="w")
    inputs, weights = create_copy(x, "inputs"), create_copy(w, "weights")
    depth, lane = kiln.reduce_axis(k, "depth"), kiln.reduce_axis(16, "lane")

    def compute_element(row: Any, block: Any, j: Any) -> Any:
        term = inputs[row, depth, lane].astype("int32") * weights[block, depth, j, lane].astype("int32")
        return kiln.sum(term, axis=(depth, lane))

    func = schedule_tiles(
        [x, w, inputs, weights, kiln.compute((m, n, 16), compute_element, name="total")], depth, tile, stages
    )
    a, b = rng.integers(-32, 32, (m, k, 16), np.int8), rng.integers(-32, 32, (n, k, 16, 16), np.int8)
    exact_sums = np.tensordot(a.astype(float), b.astype(float), ([1, 2], [1, 3])).astype(np.int32)
    return func, [a, b], quantise(exact_sums, np).astype(np.int8)


def create_convolution(rng: np.random.Generator, image_size: int, channel_blocks: int, tile: list[int]) -> Workload:
    """Creates a 3 x 3 convolution with padding 1, and `channel_blocks` * 16 input and output channels."""
    x = kiln.placeholder((channel_blocks, image_size, image_size, 16), "int8", name="x")
    w = kiln.placeholder((channel_blocks, channel_blocks, 3, 3, 16, 16), "int8", name="w")
    inputs, weights = kiln.pad(x, [0, 1, 1, 0], [0, 1, 1, 0], name="inputs"), create_copy(w, "weights")
    depth, dy, dx, lane = map(kiln.reduce_axis, (channel_blocks, 3, 3, 16), ("depth", "dy", "dx", "lane"))

    def compute_element(block: Any, row: Any, column: Any, j: Any) -> Any:
        pixel = inputs[depth, row + dy, column + dx, lane].astype("int32")
        return kiln.sum(pixel * weights[block, depth, dy, dx, j, lane].astype("int32"), axis=(depth, dy, dx, lane))

    func = schedule_tiles([x, w, inputs, weights, kiln.compute(x.shape, compute_element, name="total")], depth, tile, 2)
    a = rng.integers(-32, 32, (channel_blocks, image_size, image_size, 16), np.int8)
    b = rng.integers(-32, 32, (channel_blocks, channel_blocks, 3, 3, 16, 16), np.int8)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    exact_sums = np.einsum("dyxlij,bdijml->byxm", windows.astype(float), b.astype(float), optimize=True).astype(
        np.int32
    )
    return func, [a, b], quantise(exact_sums, np).astype(np.int8)


def generate_workloads(rng: np.random.Generator) -> Iterator[tuple[str, Workload]]:
    yield "save_load_out", create_elementwise(rng, (6, 6), 1, lambda _, a: a >> 0)
    yield "gemm", create_matmul(rng, 4, 4, 1, [4, 4, 1], stages=1)
    yield "gemm, two stages", create_matmul(rng, 4, 4, 1, [4, 2, 1])
    yield "alu, shift left", create_elementwise(rng, (8, 8), 1, lambda _, a: a << 3)
    yield "alu, max", create_elementwise(rng, (8, 8), 1, lambda library, a: library.maximum(a, 4))
    yield "alu, add", create_elementwise(rng, (8, 8), 1, lambda _, a: a + 5)
    yield "alu, shift right", create_elementwise(rng, (8, 8), 1, lambda _, a: a >> 2)
    yield "alu, max of tensors", create_elementwise(rng, (8, 8), 2, lambda library, a, b: library.maximum(a, b))
    yield "alu, sum of tensors", create_elementwise(rng, (8, 8), 2, lambda _, a, b: a + b)
    yield "relu", create_elementwise(rng, (8, 10), 1, lambda library, a: library.minimum(library.maximum(a, 0), 127))
    yield "shift_and_scale", create_elementwise(rng, (2, 8), 1, lambda _, a: (a + 7) >> 3)
    yield "ResNet-18, 56 x 56 x 64", create_convolution(rng, 56, 4, [4, 4, 2])
    yield "matmul 500 x 1024 x 1024", create_matmul(rng, 500, 64, 64, [64, 16, 16])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, help="the .json or .svg output path for the last workload's trace")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    with kiln.Device("vta-sim") as device:
        values = rng.integers(-128, 128, (100, 100), np.int8)
        array = kiln.empty(values.shape, "int8")
        array.copy_from(values)
        np.testing.assert_array_equal(array.numpy(), values)
        print("runtime_array: correct")
        for name, (func, inputs, expected) in generate_workloads(rng):
            device.clear_stats()
            func(*inputs, y := np.empty_like(expected))
            np.testing.assert_array_equal(y, expected)
            print(
                f"{name}: correct, { {key: input_count for key, input_count in device.stats().items() if input_count} }"
            )
        if options.trace:
            device.save_trace(options.trace)


if __name__ == "__main__":
    main()
