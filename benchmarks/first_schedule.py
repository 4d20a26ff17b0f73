"""Prints the seconds that automatic scheduling adds to the first call of the loop kernel named by the argument."""

import sys
import time
from collections.abc import Callable

import loop_kernels
import loops
import numpy as np
import transr

import kiln


def measure_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main(name: str) -> None:
    if name == "transr":
        kernel, arguments = transr.transr, transr.make_arguments(np.random.default_rng())
    else:
        kernel, (arguments, _) = getattr(loop_kernels, name), loops.make_arguments(name, loops.SIZES[name])
    kiln.parse("def start(x):\n    x[0] = 1")(np.zeros(1))
    # With empty arrays, the time of the unscheduled call is its compile time.
    empty_arguments = [
        np.zeros((0,) * argument.ndim, argument.dtype) if isinstance(argument, np.ndarray) else argument
        for argument in arguments
    ]
    unscheduled_seconds = measure_seconds(
        lambda: kiln.Schedule(kernel.specialize(*empty_arguments)).func()(*empty_arguments)
    )
    first_seconds, second_seconds = (measure_seconds(lambda: kernel(*arguments)) for _ in range(2))
    print(first_seconds - second_seconds - unscheduled_seconds)


if __name__ == "__main__":
    main(sys.argv[1])
