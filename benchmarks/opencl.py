"""Translates a subset of CUDA C++ to OpenCL. As a script, times one kernel of classics.cu on the first platform."""

import re
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

TOKEN_REPLACEMENTS = {
    r'(extern "C" )?__global__': "__kernel",
    r"(extern )?__device__": "",
    "__shared__": "__local",
    r"__syncthreads\(\)": "barrier(CLK_LOCAL_MEM_FENCE)",
    "atomicAdd": "atomic_add",
    r"\b(rsqrt|sqrt|fmin)f\b": r"\1",
    r"((?:const )?(?:unsigned )?\w+\* \w+)(?=[,)]| =)": r"__global \1",
}
# Oclgrind has no sub-groups, and PoCL 7.1 returns zeros for the sub-group version of this kernel.
KERNEL_SUBSTITUTES = {"shuffle_sum": "tree_sum"}
INDEX_FUNCTIONS = {
    "threadIdx": "get_local_id",
    "blockIdx": "get_group_id",
    "blockDim": "get_local_size",
    "gridDim": "get_num_groups",
}


def translate_to_opencl(source: str) -> str:
    for pattern, replacement in {r"\bhalf\b": "middle", **TOKEN_REPLACEMENTS}.items():
        source = re.sub(pattern, replacement, source)
    return re.sub(
        rf"({'|'.join(INDEX_FUNCTIONS)})\.([xy])",
        lambda m: f"((uint){INDEX_FUNCTIONS[m[1]]}({'xy'.index(m[2])}))",
        source,
    )


def remove_shuffle_functions(source: str) -> str:
    return "\n}\n".join(function for function in source.split("\n}\n") if "warp_sum" not in function)


def create_launcher(
    source: str,
    name: str,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    arguments: tuple[Any, ...],
    defines: Mapping[str, int] | None = None,
) -> Callable[[], None]:
    """Returns a function that launches kernel `name`. Its buffers use the host memory of `arguments` without a copy."""
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices())
    queue = cl.CommandQueue(context)
    options = [f"-D{key}={value}" for key, value in (defines or {}).items()]
    kernel = cl.Kernel(
        cl.Program(context, translate_to_opencl(remove_shuffle_functions(source))).build(options),
        KERNEL_SUBSTITUTES.get(name, name),
    )
    values = [
        cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=argument)
        if isinstance(argument, np.ndarray)
        else np.int32(argument)
        for argument in arguments
    ]
    kernel.set_args(*values)

    def launch(values: object = values) -> None:
        cl.enqueue_nd_range_kernel(queue, kernel, tuple(np.multiply(grid, block).tolist()), block).wait()

    return launch


if __name__ == "__main__":
    import classics

    case = classics.CASES[sys.argv[1]][0](np.random.default_rng(), *map(int, sys.argv[2:]))
    run = create_launcher(classics.SOURCE_PATH.read_text(), sys.argv[1], case.grid, case.block, case.arguments)
    start = time.perf_counter()
    run()
    print(time.perf_counter() - start)
