"""TransR scores for the triples of a knowledge graph, as a loop nest with automatic and manual schedules.

Each triple projects the difference of two entities by its relation's matrix. Grouping by relation turns 4096
matrix-vector multiplications into 51 matmuls.
"""

import argparse

import numpy as np

import kiln


@kiln.jit
def transr(heads, tails, kinds, entity, relation, projection, score):
    n, dim = heads.shape[0], entity.shape[1]
    projected = kiln.zeros((n, dim), "float32")
    #! label: b
    for b in range(n):
        score[b] = 0
        #! label: d
        for d in range(dim):
            #! label: k
            for k in range(dim):
                projected[b, d] += (entity[heads[b], k] - entity[tails[b], k]) * projection[kinds[b], k, d]
            score[b] += kiln.abs(projected[b, d] + relation[kinds[b], d])


def schedule_automatically(s: kiln.Schedule) -> None:
    """Applies the schedule that a direct call of `transr` uses."""
    s.auto_schedule()


def schedule_for_cpu(s: kiln.Schedule) -> None:
    groups, members = s.group_by("b", "kinds[b]")
    s.as_matmul(members)
    s.vectorize("d")
    s.parallelize(groups, "cpu")


def schedule_for_gpu(s: kiln.Schedule) -> None:
    """Uses blocks of 4 x 32 x 8 threads. The reductions over `d` and `k` need no further primitives."""
    for loop, factor, axis in (("b", 4, "z"), ("d", 32, "x"), ("k", 8, "y")):
        outer, inner = s.split(loop, factor)
        s.parallelize(outer, f"blockIdx.{axis}")
        s.parallelize(inner, f"threadIdx.{axis}")


def make_arguments(
    rng: np.random.Generator,
    triple_count: int = 4096,
    entity_count: int = 93773,
    dim: int = 512,
    relation_count: int = 51,
) -> list[np.ndarray]:
    heads, tails = rng.integers(0, entity_count, (2, triple_count))
    table_shapes = [(entity_count, dim), (relation_count, dim), (relation_count, dim, dim)]
    tables = [rng.standard_normal(shape, np.float32) for shape in table_shapes]
    return [heads, tails, rng.integers(0, relation_count, triple_count), *tables, np.empty(triple_count, np.float32)]


def compute_reference(*arguments: np.ndarray) -> np.ndarray:
    heads, tails, kinds, entity, relation, projection, _ = arguments
    difference, score = entity[heads].astype(np.float64) - entity[tails], np.zeros(len(heads))
    for kind in np.unique(kinds):
        score[kinds == kind] = abs(difference[kinds == kind] @ projection[kind] + relation[kind]).sum(axis=1)
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triples", type=int, default=4096)
    parser.add_argument("--dim", type=int, default=512)
    parser.add_argument("--show", action="store_true", help="print each scheduled program")
    options = parser.parse_args()

    arguments = make_arguments(np.random.default_rng(0), options.triples, dim=options.dim)
    # On the CPU, the GPU schedule is correct but slow, so it runs on only 32 triples.
    gpu_arguments = [
        array[:32] if array.ndim == 1 and not kiln.Device.current().name.startswith("cuda:") else array
        for array in arguments
    ]
    for schedule, values in (
        (schedule_automatically, arguments),
        (schedule_for_cpu, arguments),
        (schedule_for_gpu, gpu_arguments),
    ):
        device_arrays = [kiln.asarray(array) for array in values]
        s = kiln.Schedule(transr.specialize(*device_arrays))
        schedule(s)
        func = s.func()
        if options.show:
            print(func)
        device_arrays[-1].fill(0)
        timing = kiln.benchmark(lambda func=func, device_arrays=device_arrays: func(*device_arrays))
        np.testing.assert_allclose(device_arrays[-1].numpy(), compute_reference(*values), rtol=1e-4)
        print(f"TransR, {len(device_arrays[0])} triples, {schedule.__name__}: correct, {1e3 * timing.median:.1f} ms")


if __name__ == "__main__":
    main()
