"""Prints the table of GPU speed-ups. The argument is a regular expression that selects rows by name."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "examples"))

import gpu_kernels
import gpu_peers
import harness
import matmul
import numpy as np
import torch
import transr
from harness import Row

DEVICE = "cuda"
# In float32, ten times the size of an H100's L2 cache.
ELEMENT_COUNT = 1 << 27
WIDTHS = [98, 1024, 4096, 19962, 65536, 262144]
Launches = Mapping[str, Callable[[], object]]


def create_candidates(output: torch.Tensor, runtime: str, variants: Launches) -> harness.Candidates:
    return {f"{runtime}, {name}": lambda run=run: (run(), output)[1] for name, run in variants.items()}


def compare_on_gpu(
    label: str, candidates: harness.Candidates, targets: dict[str, float], check_output: Callable
) -> Row:
    return dataclasses.replace(
        harness.compare_candidates(label, candidates, targets, check_output, on_gpu=True), needs_all_targets=True
    )


def compile_with_torch(function: Callable) -> Callable:
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def measure_softmax(label: str, length: int, axis: int) -> Row:
    line_count = ELEMENT_COUNT // length // 64 * 64
    x = torch.randn((line_count, length) if axis == 1 else (length, line_count), device=DEVICE)
    y, sample_indices = torch.empty_like(x), torch.arange(0, line_count, 61, device=DEVICE)
    expected = torch.softmax(x.index_select(1 - axis, sample_indices).double(), axis)

    def check_output(output: torch.Tensor) -> None:
        torch.testing.assert_close(output.index_select(1 - axis, sample_indices).double(), expected, rtol=1e-4, atol=0)
        y.zero_()

    candidates = {
        **create_candidates(y, "kiln", gpu_kernels.create_softmax_variants(x, y, axis)),
        **create_candidates(y, "triton", gpu_peers.create_softmax_variants(x, y, axis)),
        "torch": lambda: torch.softmax(x, axis, out=y),
        "torch.compile": functools.partial(compile_with_torch(lambda t: torch.softmax(t, axis)), x),
        "copy": lambda: y.copy_(x),
    }
    return compare_on_gpu(label, candidates, {"copy": 0.85, "peers": 1}, check_output)


def compute_transr(heads, tails, kinds, entity, relation, projection) -> torch.Tensor:
    projected = ((entity[heads] - entity[tails])[:, :, None] * projection[kinds]).sum(1)
    return (projected + relation[kinds]).abs().sum(1)


def measure_transr(label: str, triple_count: int, dim: int) -> Row:
    values = transr.make_arguments(np.random.default_rng(), triple_count, dim=dim)
    *inputs, score = (torch.from_numpy(array).to(DEVICE) for array in values)
    heads, tails, kinds, entity, relation, projection = inputs
    expected = transr.compute_reference(*values)

    def compute_batched() -> torch.Tensor:
        projected = torch.bmm((entity[heads] - entity[tails])[:, None], projection[kinds])[:, 0]
        return (projected + relation[kinds]).abs().sum(1)

    def check_output(output: torch.Tensor) -> None:
        np.testing.assert_allclose(output.cpu(), expected, rtol=1e-4)
        score.zero_()

    candidates = {
        **create_candidates(score, "kiln", {"loops": lambda: transr.transr(*inputs, score)}),
        **create_candidates(
            score, "triton", {"loops": lambda: gpu_peers.transr[(triple_count,)](*inputs, score, dim, 16)}
        ),
        "torch": compute_batched,
        "torch.compile": functools.partial(compile_with_torch(compute_transr), *inputs),
    }
    return compare_on_gpu(label, candidates, {"peers": 2}, check_output)


def measure_matmul(label: str, size: int) -> Row:
    a, b, c = torch.randn((3, size, size), dtype=torch.float16, device=DEVICE)
    expected = a[::37].double() @ b.double()

    def check_output(output: torch.Tensor) -> None:
        torch.testing.assert_close(output[::37].double(), expected, rtol=2e-3, atol=0.05)
        c.zero_()

    tiles = [[128, 64, 256], [256, 64, 128], [128, 32, 128]]
    triton_matmul = gpu_peers.matmul[size // 128, size // 256]
    candidates = {
        **create_candidates(
            c,
            "kiln",
            {str(tile): lambda tile=tile: matmul.matmul[matmul.compute_grid](a, b, c, tile) for tile in tiles},
        ),
        **create_candidates(
            c, "triton", {"tiles": lambda: triton_matmul(a, b, c, size, *tiles[0], num_warps=8, num_stages=3)}
        ),
        "cublas": lambda: torch.matmul(a, b, out=c),
    }
    return compare_on_gpu(label, candidates, {"cublas": 0.5}, check_output)


def measure_launch(label: str) -> Row:
    a, b, c = torch.randn((3, 64), device=DEVICE)

    def check_output(output: torch.Tensor) -> None:
        torch.testing.assert_close(output, a + b)
        c.zero_()

    candidates = {
        "kiln": lambda: gpu_kernels.add(a, b, c) or c,
        "triton": lambda: (gpu_peers.add[(1,)](a, b, c, 64), c)[1],
        "torch": lambda: torch.add(a, b, out=c),
    }
    return compare_on_gpu(label, candidates, {"triton": 2}, check_output)


def generate_cases(rng: np.random.Generator) -> Iterator[tuple[str, Callable[[], Row]]]:
    random_widths = [int(np.exp(rng.uniform(np.log(low), np.log(high)))) for low, high in ((98, 4096), (4096, 262144))]
    cases = [
        (f"softmax, {kind} of {length}{' (fresh)' * (length in random_widths)}", measure_softmax, length, axis)
        for axis, kind in ((1, "rows"), (0, "columns"))
        for length in WIDTHS + random_widths
    ]
    triple_count, size = int(rng.integers(2000, 6000)), 256 * int(rng.integers(9, 24))
    cases += [
        ("TransR", measure_transr, 4096, 512),
        (f"TransR, {triple_count} triples (fresh)", measure_transr, triple_count, 256),
    ]
    cases += [("float16 matmul 4096", measure_matmul, 4096), (f"float16 matmul {size} (fresh)", measure_matmul, size)]
    for label, measure, *sizes in [*cases, ("launch from Python", measure_launch)]:
        yield label, functools.partial(measure, label, *sizes)


if __name__ == "__main__":
    title = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    harness.print_table(title, generate_cases(np.random.default_rng()), " ".join(sys.argv[1:]))
