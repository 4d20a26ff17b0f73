"""The workloads of the wide benchmark: every operator, and every example that has a PyTorch equivalent."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import matmul
import numpy as np
import torch

rng = np.random.default_rng()


@dataclass
class Workload:
    """The strings are Python expressions over `values` and `out`, so each call is timed as a user would write it."""

    values: dict[str, Any]
    torch_call: str
    # The source file, the name of the kernel in it, and the kernel's arguments.
    file: str
    kernel: str
    arguments: str
    grid: list[int] = field(default_factory=lambda: [1])
    block: int = 0
    # For an operator, the call that Python and C++ make. The command line launches the equivalent `kernel` instead.
    operator_call: str = ""


def perturb_extent(size: float) -> int:
    return max(round(size * rng.uniform(0.7, 1.3)), 1)


def compute_grouped_transr(heads, tails, kinds, entity, relation, projection) -> torch.Tensor:
    difference, score = entity[heads] - entity[tails], entity.new_empty(len(heads))
    for kind in range(len(relation)):
        indices = (kinds == kind).nonzero()[:, 0]
        score[indices] = torch.addmm(relation[kind], difference[indices], projection[kind]).abs().sum(1)
    return score


class WorkloadFactory:
    """Creates workloads whose largest array has about `element_count` elements."""

    def __init__(self, element_count: int, dtype: torch.dtype, is_transposed: bool) -> None:
        self.dtype, self.is_transposed = dtype, is_transposed
        self.columns = perturb_extent(min(element_count**0.6, 4096))
        self.rows = perturb_extent(element_count / self.columns)
        # Without bfloat16 instructions, PyTorch takes minutes for a larger matmul.
        has_fast_matmul = dtype == torch.float32 or torch.get_default_device().type == "cuda"
        self.matrix_size = min(element_count**0.5, 2048 if has_fast_matmul else 512)

    def sample_tensor(self, *shape: int) -> torch.Tensor:
        order = [*range(len(shape))]
        order[-2:] = order[-2:][:: -1 if self.is_transposed else 1]
        return torch.randn([shape[axis] for axis in order], dtype=self.dtype).permute(order)

    def create_matrix(self) -> dict[str, Any]:
        return {"x": self.sample_tensor(self.rows, self.columns)}

    def create_matrix_and_vectors(self, *names: str) -> dict[str, Any]:
        return self.create_matrix() | {name: self.sample_tensor(self.columns) for name in names}

    def create_matmul_operands(self) -> dict[str, Any]:
        m, k, n = (perturb_extent(self.matrix_size) for _ in range(3))
        return {"a": self.sample_tensor(m, k), "b": self.sample_tensor(k, n)}

    def create_attention_inputs(self) -> dict[str, Any]:
        shape = (
            1,
            perturb_extent(min(self.matrix_size / 16, 8)),
            perturb_extent(self.matrix_size),
            8 * perturb_extent(min(self.matrix_size, 64) / 8),
        )
        return {name: self.sample_tensor(*shape) for name in "qkv"}

    def generate_operators(self) -> Iterator[tuple[str, Callable[[], Workload]]]:
        def create_workload(
            values: dict[str, Any], operator_call: str, torch_call: str, launch: str, grid: int = 1
        ) -> Workload:
            return Workload(
                values, torch_call, "stdlib/ops.py", *launch.split(" ", 1), [grid], operator_call=operator_call
            )

        def create_axis_workload(name: str, axis: int) -> Workload:
            out = f"out.unsqueeze({axis})" if name in ("sum", "logsumexp") else "out"
            call, kernel = f"{name}(x, {axis}, out=out)", "sum_along_axis" if name == "sum" else name
            return create_workload(self.create_matrix(), call, f"torch.{call}", f"{kernel} x, {out}, {axis}")

        def create_attention() -> Workload:
            _, heads, length, width = (values := self.create_attention_inputs())["q"].shape
            launch, padded_width = f"attention q, k, v, out, {width**-0.5}, True", math.ceil(width / 16) * 16
            tiled_launch = f"tiled_{launch}, [64, 96, {padded_width}, {padded_width}]", heads * math.ceil(length / 64)
            calls = "attention(q, k, v, True, out=out)", "F.scaled_dot_product_attention(q, k, v, is_causal=True)"
            return create_workload(values, *calls, *(tiled_launch if length >= 48 else [f"whole_{launch}"]))

        def create_convolution(stride: int) -> Workload:
            channels, image_size = perturb_extent(self.matrix_size**0.55), perturb_extent(self.matrix_size**0.6)
            x = self.sample_tensor(perturb_extent(self.matrix_size / 256), channels, image_size, image_size)
            w = self.sample_tensor(channels, channels, 3, 3)
            call = f"conv2d(x, w, None, {stride}, 1"
            launch = f"conv2d x, w.flatten(1), out, None, [3, 3, {stride}, {stride}], 1, 1"
            return create_workload({"x": x, "w": w}, f"{call}, out=out)", f"F.{call})", launch)

        for axis in (1, 0):
            for name in ("softmax", "log_softmax", "logsumexp", "sum", "cumsum"):
                yield f"{name} {axis}", lambda name=name, axis=axis: create_axis_workload(name, axis)
        yield "attention", create_attention
        for stride in (1, 2):
            yield f"conv2d by {stride}", lambda stride=stride: create_convolution(stride)
        simple_workloads = {
            "layer_norm": (
                lambda: self.create_matrix_and_vectors("w", "b"),
                "layer_norm(x, w, b, out=out)",
                "F.layer_norm(x, w.shape, w, b)",
                "norm x, out, 1, w, b, 1e-5, True",
            ),
            "rms_norm": (
                lambda: self.create_matrix_and_vectors("w"),
                "rms_norm(x, w, out=out)",
                "F.rms_norm(x, w.shape, w, 1e-5)",
                "norm x, out, 1, w, None, 1e-5, False",
            ),
            "gelu": (self.create_matrix, "gelu(x, out=out)", "F.gelu(x, out=out)", "gelu x, out, False"),
            "transpose": (
                self.create_matrix,
                "transpose(x, out=out)",
                "x.T.clone(memory_format=torch.contiguous_format) if out is None else out.copy_(x.T)",
                "copy x.T, out",
            ),
            "embedding": (
                lambda: {"ids": torch.randint(self.rows, [self.rows])} | self.create_matrix(),
                "embedding(ids, x, out=out)",
                "torch.index_select(x, 0, ids, out=out)",
                "embedding ids, out, x",
            ),
            "matrix times vector": (
                lambda: self.create_matrix_and_vectors("v"),
                "matmul(x, v, out=out)",
                "torch.mv(x, v, out=out)",
                "matmul_of_few_rows v[None], x.T, out[None], 1",
            ),
            "matmul": (
                self.create_matmul_operands,
                "matmul(a, b, out=out)",
                "torch.mm(a, b, out=out)",
                "matmul a, b, out",
            ),
        }
        for name, (values, *texts) in simple_workloads.items():
            yield name, lambda values=values, texts=texts: create_workload(values(), *texts)

    def generate_examples(self) -> Iterator[tuple[str, Callable[[], Workload]]]:
        def create_softmax(file: str, kernel: str, axis: int, extra_arguments: str, *launch: Any) -> Workload:
            return Workload(
                self.create_matrix(),
                f"torch.softmax(x, {axis}, out=out)",
                file,
                kernel,
                f"x, out{extra_arguments}",
                *launch,
            )

        def create_layer_norm() -> Workload:
            values, torch_call = self.create_matrix_and_vectors("w", "b"), "F.layer_norm(x, w.shape, w, b)"
            return Workload(
                values, torch_call, "examples/layer_norm.py", "layer_norm", "x, w, b, out, 1e-5", [self.rows]
            )

        def create_matmul() -> Workload:
            values = self.create_matmul_operands()
            (m, k), n = values["a"].shape, values["b"].shape[1]
            tile = matmul.choose_cpu_tile(m, k, n)
            grid = [math.ceil(m / tile[0]), math.ceil(n / tile[2])]
            return Workload(
                values, "torch.mm(a, b, out=out)", "examples/matmul.py", "matmul", f"a, b, out, {tile}", grid
            )

        def create_attention() -> Workload:
            _, heads, length, width = (values := self.create_attention_inputs())["q"].shape
            torch_call, rows = "F.scaled_dot_product_attention(q, k, v, is_causal=True)", 64 if length > 48 else 16
            arguments, grid = f"q[0], k[0], v[0], out[0], {width}, {rows}, {rows * 3 // 2}", math.ceil(length / rows)
            return Workload(values, torch_call, "examples/attention.py", "attention", arguments, [grid, heads])

        def create_transr() -> Workload:
            triple_count = perturb_extent(2 * self.matrix_size)
            dim = perturb_extent(self.matrix_size / 4)
            kinds = perturb_extent(self.matrix_size**0.5)
            values = {
                "heads": torch.randint(triple_count, [triple_count]),
                "tails": torch.randint(triple_count, [triple_count]),
            }
            values |= {"kinds": torch.randint(kinds, [triple_count]), "entity": self.sample_tensor(triple_count, dim)}
            values |= {"relation": self.sample_tensor(kinds, dim), "projection": self.sample_tensor(kinds, dim, dim)}
            names = ", ".join(values)
            return Workload(values, f"compute_grouped_transr({names})", "examples/transr.py", "transr", f"{names}, out")

        padded_width = math.ceil(self.columns / 8) * 8
        # For a transposed array, a tile should span a cache line along the contiguous axis.
        tile = [max(512 // padded_width, 16 if self.is_transposed else 1), padded_width]
        threads_file = "examples/softmax_threads.py"
        yield "softmax.py", lambda: create_softmax("examples/softmax.py", "softmax", 1, f", {tile}", [56])
        online_kernel = "examples/online_softmax.py", "online_softmax"
        yield (
            "online_softmax.py",
            lambda: create_softmax(*online_kernel, 1, f", {min(padded_width, 2048)}", [self.rows]),
        )
        yield (
            "softmax_threads.py",
            lambda: create_softmax(threads_file, "thread_per_column", 0, "", [math.ceil(padded_width / 64)], 64),
        )
        yield from {
            "layer_norm.py": create_layer_norm,
            "matmul.py": create_matmul,
            "attention.py": create_attention,
        }.items()
        # The kernel accumulates in its output, so a 16-bit output would have too much rounding error.
        if self.dtype == torch.float32:
            yield "transr.py", create_transr
