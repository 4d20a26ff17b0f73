"""`mma.sync`, `ldmatrix`, `stmatrix` and `cp.async`, with the fragment layouts that the PTX manual tabulates."""

import ml_dtypes
import numpy as np
import pytest
from helpers import compile_cuda_kernel

import kiln

DTYPES = {"f16": "e", "bf16": ml_dtypes.bfloat16, "tf32": "f", "f32": "f", "f64": "d", "s8": "b", "u8": "B", "s32": "i"}
DTYPES |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}


def to_fragments(matrix, width):
    """Splits `matrix` into column-major blocks of 8 rows, of which each lane has `width` adjacent elements."""
    blocks = matrix.reshape(-1, 8, matrix.shape[1] // (4 * width), 4, width)
    return blocks.transpose(1, 3, 2, 0, 4).copy().reshape(32, -1)


@pytest.mark.parametrize(
    "form",
    [
        "m16n8k16.f32.f16.f16",
        "m16n8k16.f16.f16.f16",
        "m16n8k8.f32.bf16.bf16",
        "m16n8k8.f32.tf32.tf32",
        "m16n8k32.f32.e4m3.e5m2",
        "m16n8k32.s32.s8.u8",
        "m8n8k16.s32.s8.s8",
        "m8n8k4.f64.f64.f64",
        "m16n8k8.f64.f64.f64",
    ],
)
def test_mma(rng, form):
    shape, *names = form.split(".")
    m, k = map(int, shape[1:].split("n8k"))
    c, a, b = (
        rng.integers(0 if name == "u8" else -4, 5, size).astype(DTYPES[name])
        for name, size in zip(names, [(m, 8), (m, k), (8, k)], strict=True)
    )
    word, constraint, view = ("double", "d", "d") if names[0] == "f64" else ("unsigned", "r", "I")
    fragments = [to_fragments(x, 2 if x is c else max(4 // x.itemsize, 1)).view(view) for x in (c, a, b)]
    counts, indices = [x.shape[1] for x in fragments], iter(range(99))
    d_text, a_text, b_text = ("{" + ", ".join(f"%{next(indices)}" for _ in range(n)) + "}" for n in counts)
    operands = [
        ", ".join(f'"{prefix}{constraint}"({name}[threadIdx.x * {n} + {i}])' for i in range(n))
        for name, prefix, n in zip("cab", ["+", "", ""], counts, strict=True)
    ]
    source = f"""__global__ void k({word}* c, const {word}* a, const {word}* b) {{
      asm("mma.sync.aligned.{shape}.row.col.{".".join(names)}.{names[0]} {d_text}, {a_text}, {b_text}, {d_text};"
          : {operands[0]} : {operands[1]}, {operands[2]});
    }}"""
    compile_cuda_kernel(source, defines={"__CUDA_ARCH__": 900})[1, 32](*fragments)
    expected = np.float64(a) @ np.float64(b).T + c
    np.testing.assert_array_equal(fragments[0].view(c.dtype), to_fragments(expected, 2))


TRANSPOSE = r"""
__global__ void k(const uint4* x, uint4* y, unsigned* fragments) {
  __shared__ uint4 rows[32];
  const unsigned t = threadIdx.x, address = __cvta_generic_to_shared(rows + t);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.commit_group;"
               ::"r"(address), "l"(x + t), "r"(t < 30 ? 16 : 0) : "memory");
  asm volatile("cp.async.wait_group 0;" ::: "memory");
  __syncwarp();
  unsigned r[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
  fragments[t] = r[1];
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(r[0]));
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(address), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");
  y[t] = rows[t];
}"""


def run_transpose(source):
    x = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    y, fragments = np.zeros_like(x), np.zeros((8, 8), np.uint16)
    with kiln.Device("sm_90") as device:
        compile_cuda_kernel(source)[1, 32](*(array.view("I") for array in (x, y, fragments)))
    x[3, 6:] = 0
    np.testing.assert_array_equal(fragments, x[1].T)
    np.testing.assert_array_equal(y, [x[0], *x[1:].transpose(0, 2, 1)])
    return device.stats()


def test_matrix_loads_and_stores():
    stats = run_transpose(TRANSPOSE)
    assert (stats["bank_conflicts"], stats["load_nbytes"]) == (0, 30 * 16)


def test_read_before_copy_completes_is_reported():
    with pytest.raises(kiln.KernelError, match=r"(?s)data-race.*`cp.async.cg.shared.global` of thread 0"):
        run_transpose(TRANSPOSE.replace("wait_group 0", "wait_group 1"))


def test_partial_warp_is_reported():
    with pytest.raises(kiln.KernelError, match="lane 31 does not"):
        run_transpose(TRANSPOSE.replace('asm volatile("ldmatrix', 'if (t < 31) asm volatile("ldmatrix'))
