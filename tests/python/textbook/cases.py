"""Registers an algorithm together with a function that creates its arguments."""

import numpy as np

CASES = {}


def register_case(create_arguments):
    """`create_arguments(rng, size)` returns the arguments. The algorithm itself stays undecorated."""

    def register(algorithm):
        CASES[algorithm.__name__] = algorithm, create_arguments
        return algorithm

    return register


def create_floats(rng, *shape, low=-1, high=1):
    return rng.uniform(low, high, shape).astype(np.float32)


def create_output(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)
