"""Prints first-call time as a function of kernel length. The argument is a regular expression that selects rows."""

import os
import re
import sys
import time
from collections.abc import Callable
from textwrap import indent

import numpy as np

import kiln

# The maximum growth in CPU time when the kernel length grows tenfold.
MAX_GROWTH = 20


def write_scalar_chain(length: int) -> str:
    return f"total = 0.0\nfor c in {[i / 2 for i in range(length)]}:\n    total = total * x[0] + c\ny[0] = total"


def write_tile_chain(length: int) -> str:
    return f"total = x * 0\nfor c in {[i / 2 for i in range(length)]}:\n    total = total * x + c\ny[:] = total"


def write_store_chain(length: int) -> str:
    return f"for i in kiln.static_range({length}):\n    y[i + 1] = y[i] * x[i] + 1"


def write_elif_chain(length: int) -> str:
    branches = "".join(f"elif x[i] < {k}:\n    v = x[i] * {k}\n" for k in range(1, length))
    return "for i in range(len(x)):\n" + indent(
        f"if x[i] < 0:\n    v = x[i]\n{branches}else:\n    v = 0\ny[i] = v", "    "
    )


def write_if_chain(length: int) -> str:
    return f"v = x[0]\nfor k in kiln.static_range({length}):\n    if x[k] > v:\n        v = v * x[k] + k\ny[0] = v"


def write_accumulators(length: int) -> str:
    initializers = "".join(f"total_{k} = 0.0\n" for k in range(length))
    updates = "".join(f"    total_{k} += x[i] * {k}\n" for k in range(length))
    return f"{initializers}for i in range(len(x)):\n{updates}" + "".join(f"y[{k}] = total_{k}\n" for k in range(length))


def write_nested_loops(depth: int) -> str:
    loops = "".join(indent(f"for i_{k} in range(n):\n    total += x[i_{k}]\n", "    " * k) for k in range(depth))
    return f"total = 0.0\n{loops}y[0] = total"


def write_nested_branches(depth: int) -> str:
    branches = "".join(indent(f"if x[{k}] > 0:\n    tile = tile * x + {k}\n", "    " * k) for k in range(depth))
    return f"tile = x + 1\n{branches}y[:] = tile"


CASES: dict[str, tuple[Callable[[int], str], int]] = {
    "unrolled chain of scalars": (write_scalar_chain, 1000),
    "unrolled chain of tiles": (write_tile_chain, 100),
    "unrolled chain of stores": (write_store_chain, 100),
    "unrolled chain of ifs": (write_if_chain, 100),
    "elif chain": (write_elif_chain, 39),
    "accumulators": (write_accumulators, 20),
    "nested loops": (write_nested_loops, 6),
    "nested branches": (write_nested_branches, 6),
}


def measure_first_call_seconds(body: str) -> float:
    x, y = np.zeros((2, 2000), np.float32)
    start = time.process_time()
    kiln.parse("import kiln\ndef kernel(x, y, n):\n" + indent(body, "    "))(x, y, 1)
    return time.process_time() - start


def main() -> None:
    os.environ["KILN_CACHE_MB"] = "0"
    measure_first_call_seconds(write_tile_chain(1))
    print("| Kernel | Length | Seconds | At 10x | Growth |\n|---|---|---|---|---|")
    for name, (write_body, length) in CASES.items():
        if not re.search(" ".join(sys.argv[1:]), name):
            continue
        short_seconds, long_seconds = (measure_first_call_seconds(write_body(count)) for count in (length, 10 * length))
        emphasis = "**" if long_seconds > MAX_GROWTH * short_seconds else ""
        print(
            f"| {name} | {length} | {short_seconds:.2f} | {long_seconds:.2f} "
            f"| {emphasis}{long_seconds / short_seconds:.1f}x{emphasis} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
