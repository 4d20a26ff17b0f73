"""Arguments with state beyond their memory or name: masked arrays, mutable defaults and function constants."""

import pickle

import numpy as np
import pytest
from helpers import requires_host

import kiln

pytestmark = requires_host


def test_masked_elements_are_rejected():
    x = np.ma.array([1.0, 2, 4], mask=[0, 0, 0])
    view = kiln.asarray(x)
    assert kiln.ops.sum(x) == kiln.ops.sum(view).numpy() == 7
    x[2] = np.ma.masked
    module = kiln.link(kiln.Program("__device__ double values[3];\n__global__ void k(double* x) {}").compile())
    for access in (
        kiln.parse("def k(x): x[:] = 0"),
        module.get_kernel("k")[1, 1],
        kiln.ops.sum,
        kiln.asarray,
        kiln.empty(3).copy_from,
        lambda values: module.set_variable("values", values),
        lambda _: kiln.ops.sum(view),
    ):
        with pytest.raises(kiln.LaunchError, match="has masked elements"):
            access(x)
    assert kiln.ops.sum(x.filled(0)) == 3


def test_mutated_default_list_is_read_at_next_call():
    defaults = [1, [2]]

    @kiln.jit
    def store_count(y, sizes: kiln.ConstExpr = defaults):
        y[0] = len(sizes) + 10 * len(sizes[1])

    @kiln.jit
    def call_store_count(y):
        store_count(y)

    for expected in (12, 23, 34):
        for kernel in (call_store_count, store_count):
            kernel(y := np.zeros(1))
            assert y[0] == expected
        defaults.append(0)
        defaults[1].append(0)


@pytest.mark.parametrize("copy", [lambda func: pickle.loads(pickle.dumps(func)), lambda func: kiln.Func(str(func))])
def test_copied_func_does_not_match_function_by_name(copy):
    kernel = kiln.parse("def k(y, n: kiln.ConstExpr, function: kiln.ConstExpr): y[0] = n + function()")
    get_one, get_two = (kiln.parse(f"def get_value(): return {value}") for value in (1, 2))
    func = copy(kernel.specialize(y := np.zeros(1), 10, get_one))
    with pytest.raises(kiln.LaunchError, match="wrong-constant"):
        func(y, 10, get_two)
    func(y, 10)
    assert y[0] == 11
