"""Benchmarks matmul, attention and TransR against PyTorch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import attention as attention_example
import loop_kernels
import matmul as matmul_example
import numpy as np
import transr as transr_example
from harness import Row, allocate_aligned, compare_candidates, perturb_size, sample_normal


def create_output_check(expected: np.ndarray, out: np.ndarray, **tolerance: float) -> Callable[[np.ndarray], None]:
    def check_output(output: np.ndarray) -> None:
        np.testing.assert_allclose(output, expected, **tolerance)
        out.fill(0)

    return check_output


def measure_matmul(variant: str, min_speedup: float, size: tuple[int, ...], label: str) -> Row:
    import torch

    (m, k, n), rng = size, np.random.default_rng()
    a, b, c = sample_normal(rng, m, k), sample_normal(rng, k, n), allocate_aligned((m, n))
    p, q, r = map(torch.from_numpy, (a, b, c))
    tile = matmul_example.choose_cpu_tile(m, k, n)
    launch = matmul_example.matmul[matmul_example.compute_grid({"c": c, "tile": tile})]
    kiln_variants = {"tiles": lambda: launch(a, b, c, tile) or c, "loops": lambda: loop_kernels.matmul(a, b, c) or c}
    candidates = {"kiln": kiln_variants[variant], "torch": lambda: torch.mm(p, q, out=r)}
    return compare_candidates(
        label, candidates, {"torch": min_speedup}, create_output_check(a.astype(np.float64) @ b, c, atol=2e-3)
    )


def measure_attention(size: tuple[int, ...], label: str) -> Row:
    import torch

    rng, size = np.random.default_rng(), (*size[:2], size[2] // 8 * 8)
    q, k, v, out = *(sample_normal(rng, *size) for _ in range(3)), allocate_aligned(size)
    tensors = [torch.from_numpy(array)[None] for array in (q, k, v)]
    candidates = {
        "kiln": lambda: attention_example.attention[attention_example.compute_grid](q, k, v, out, size[2]) or out,
        "torch": lambda: torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)[0],
    }
    return compare_candidates(
        label,
        candidates,
        {"torch": 1.4},
        create_output_check(attention_example.compute_reference(q, k, v), out, atol=2e-5),
    )


def measure_transr(size: tuple[int, ...], label: str) -> Row:
    import torch

    arguments = transr_example.make_arguments(np.random.default_rng(), *size)
    heads, tails, kinds, entity, relation, projection, score = map(torch.from_numpy, arguments)

    def compute_grouped() -> Any:
        order = torch.argsort(kinds)
        difference = entity[heads[order]].sub_(entity[tails[order]])
        projected, sizes = torch.empty_like(difference), torch.bincount(kinds, minlength=len(relation)).tolist()
        for kind, (rows, group_output) in enumerate(zip(difference.split(sizes), projected.split(sizes), strict=True)):
            torch.addmm(relation[kind], rows, projection[kind], out=group_output)
        return score.index_copy_(0, order, projected.abs_().sum(1))

    candidates = {"kiln": lambda: transr_example.transr(*arguments) or arguments[-1], "torch": compute_grouped}
    return compare_candidates(
        label,
        candidates,
        {"torch": 1.5},
        create_output_check(transr_example.compute_reference(*arguments), arguments[-1], rtol=1e-4),
    )


def generate_cases(rng: np.random.Generator) -> Iterator[tuple[str, Callable[[], Row]]]:
    cases: list[tuple[str, Any, tuple[int, ...]]] = [("TransR", measure_transr, (4096, 93773, 512, 51))]
    for variant in ("tiles", "loops"):
        for extent, min_speedup in ((64, 2), (1024, 0.9), (2048, 0.9)):
            cases.append(
                (f"matmul in {variant}", functools.partial(measure_matmul, variant, min_speedup), (extent,) * 3)
            )
    cases.append(("causal attention", measure_attention, (8, 2048, 64)))
    for name, measure, base_size in cases:
        for size, suffix in ((base_size, ""), (perturb_size(rng, base_size), " (fresh)")):
            label = f"{name} {' x '.join(map(str, size))}{suffix}"
            yield label, functools.partial(measure, size, label)
