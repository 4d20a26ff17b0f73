"""The GPU architecture that CUDA C++ is compiled for."""

import numpy as np
import pytest
from helpers import requires_host

import kiln

READ_MACROS = """
template <class T> __global__ void read_macros(T* y) {
  y[0] = __CUDA_ARCH__;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  y[1] = 1;
#endif
}"""

HOPPER_KERNEL = """
#include <cuda.h>
static_assert(sizeof(CUtensorMap) == 128);
template <int size>
__global__ void __cluster_dims__(size, 1, 1) use_hopper(const __grid_constant__ CUtensorMap map, unsigned* y) {
  __shared__ int value;
  *y = __cvta_generic_to_shared(&value);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
template __global__ void use_hopper<2>(const __grid_constant__ CUtensorMap, unsigned*);"""


@pytest.mark.parametrize(
    ("target", "defines", "expected"),
    [
        ("cpu", {}, [800, 0]),
        ("cpu", {"__CUDA_ARCH__": 900}, [900, 1]),
        ("cuda-sim", {}, [900, 1]),
        ("cuda-sim", {"__CUDA_ARCH__": 860}, [860, 0]),
        ("sm_75", {}, [750, 0]),
    ],
)
@requires_host
def test_architecture_macros(tmp_path, target, defines, expected):
    kiln.link(kiln.Program(READ_MACROS, defines=defines).compile(target=target)).save(tmp_path / "saved.kiln")
    y = np.zeros(2, np.int32)
    with kiln.Device(target):
        kiln.load(tmp_path / "saved.kiln").get_kernel("read_macros<int>")[1, 1](y)
    assert y.tolist() == expected


def test_unknown_architecture_is_rejected():
    with pytest.raises(kiln.CompileError, match="must name a GPU architecture") as raised:
        kiln.Program("", defines={"__CUDA_ARCH__": 90}).compile()
    assert raised.value.kind == "bad-define"


def test_hopper_kernel_compiles_only_for_sm_90():
    assert kiln.link(kiln.Program(HOPPER_KERNEL, defines={"__CUDA_ARCH__": 900}).compile()).kernel_names
    assert b"use_hopper" in kiln.link(kiln.Program(HOPPER_KERNEL).compile(target="sm_90")).image
    with pytest.raises(kiln.CompileError, match="cluster_dims"):
        kiln.Program(HOPPER_KERNEL).compile(target="cpu")
