"""GPU-specific behaviour: compilation, simulator counters, arrays and streams."""

import ctypes.util

import gpu_kernels
import numpy as np
import pytest
from helpers import COMPILED_DEVICE, GPU_DEVICE, find_line_number, parse_kernel, run_python
from matmul import GPU_TILES, compute_grid, matmul
from softmax import compute_reference, softmax

import kiln

requires_simulator = pytest.mark.skipif(GPU_DEVICE == "cuda", reason="needs the simulator's counters")
requires_gpu = pytest.mark.skipif(COMPILED_DEVICE != "cuda", reason="needs a GPU")


@pytest.fixture
def gpu():
    with kiln.Device(GPU_DEVICE) as device:
        yield device


@pytest.fixture(params=[GPU_DEVICE] if GPU_DEVICE == "cuda" else ["sm_80", "sm_90"])
def target_device(request):
    with kiln.Device(request.param) as device:
        yield device


def copy_to_device(values):
    array = kiln.empty(values.shape, values.dtype, order="F" if values.flags.fnc else "C")
    array.copy_from(values)
    return array


def count_transferred_bytes(device):
    return 32 * (device.stats()["load_sectors"] + device.stats()["store_sectors"])


@pytest.mark.parametrize(("length", "axis"), [(104, 1), (1024, 1), (20000, 1), (262144, 1), (98, 0), (19962, 0)])
def test_softmax_transfers_each_byte_once(target_device, rng, length, axis):
    line_count = 32 if length < 2000 else 2 if axis == 1 else 8
    values = rng.standard_normal((line_count, length), "f")
    x = copy_to_device(np.ascontiguousarray(values if axis == 1 else values.T))
    y = kiln.empty(x.shape)
    fits_on_chip = target_device.name == "sm_90" or (
        target_device.name == "sm_80" and length * (1 if axis else 8) < 50000
    )
    for run in list(gpu_kernels.create_softmax_variants(x, y, axis).values())[:2]:
        y.fill(0)
        target_device.clear_stats()
        run()
        np.testing.assert_allclose(y.numpy() if axis == 1 else y.numpy().T, compute_reference(values), rtol=1e-4)
        if fits_on_chip:
            assert count_transferred_bytes(target_device) <= 1.05 * 2 * values.nbytes
            assert target_device.stats()["spill_nbytes"] == 0


@requires_simulator
def test_example_softmax_transfers_each_byte_once(gpu, rng):
    x, y = copy_to_device(rng.standard_normal((256, 104), "f")), kiln.empty((256, 104))
    softmax[56](x, y, [5, 104])
    assert count_transferred_bytes(gpu) == 2 * 4 * x.size


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_transpose_has_no_bank_conflicts(target_device, rng, dtype):
    x, y = copy_to_device(rng.standard_normal((128, 192)).astype(dtype)), kiln.empty((192, 128), dtype)
    gpu_kernels.transpose[2, 3](x, y)
    np.testing.assert_array_equal(y.numpy(), x.numpy().T)
    if GPU_DEVICE != "cuda":
        assert (target_device.stats()["bank_conflicts"], count_transferred_bytes(target_device)) == (
            0,
            2 * x.numpy().nbytes,
        )


@pytest.mark.parametrize(
    ("dtype", "orders"), [("float32", "CC"), ("float16", "CC"), ("float16", "CF"), ("bfloat16", "FC")]
)
def test_matmul_has_no_bank_conflicts(target_device, rng, dtype, orders):
    left, right = rng.integers(-3, 4, (2, 136, 136)).astype(dtype)
    a, b = (
        copy_to_device(np.asarray(operand, order=order)) for operand, order in zip((left, right), orders, strict=True)
    )
    c, tile = kiln.empty((136, 136)), GPU_TILES["float32" if dtype == "float32" else "float16"]
    matmul[compute_grid](a, b, c, tile)
    np.testing.assert_array_equal(c.numpy(), left.astype("f") @ right.astype("f"))
    assert (f"multiply_{dtype}" in matmul.specialize(a, b, c, tile).source()) == (dtype != "float32")
    if GPU_DEVICE != "cuda":
        assert (target_device.stats()["bank_conflicts"], target_device.stats()["spill_nbytes"]) == (0, 0)


@pytest.mark.parametrize(("precision", "expected"), [("ieee", 1 + 2**-12), ("tf32", 1)])
def test_tf32_is_opt_in(gpu, precision, expected):
    a, c = kiln.asarray(np.eye(32, dtype="f") * (1 + 2**-12)), kiln.empty((2, 32, 32))
    identity = "(kiln.arange(32)[:, None] == kiln.arange(32)).astype('float32')"
    matmul_text = f"kiln.matmul(kiln.copy_in(a, [0, 0], [32, 32]), {identity}, precision='{precision}')"
    parse_kernel("a, c", f"c[kiln.block_idx()] = {matmul_text}")[2](a, c)
    np.testing.assert_array_equal(c.numpy()[1], np.eye(32) * expected)


@requires_simulator
def test_simulator_counters_match_hardware_rules(gpu):
    source = """
        __global__ void k(const float* x, float* y, int stride) {
          __shared__ float tile[1024];
          tile[threadIdx.x * stride] = x[threadIdx.x * stride];
          if (threadIdx.x < 32 / stride) y[threadIdx.x] = tile[threadIdx.x * stride];
        }"""
    kernel = kiln.link(kiln.Program(source).compile()).get_kernel("k")
    for stride, sector_count, conflict_count, divergent_count in ((1, 4, 0, 0), (2, 8, 1, 1), (32, 32, 31, 1)):
        x, y = kiln.zeros(1024), kiln.zeros(32)
        gpu.clear_stats()
        kernel[1, 32](x, y, stride)
        counts = [gpu.stats()[key] for key in ("load_nbytes", "load_sectors", "bank_conflicts", "divergent_branches")]
        assert counts == [128, sector_count, conflict_count, divergent_count]


def test_failed_check_leaves_device_usable(gpu):
    kernel = parse_kernel("x, ids, y", "t = kiln.gather(x, kiln.copy_in(ids, [0], [256]))\ny[0] = kiln.sum(t)")
    x, y = kiln.full(9, 1.0), kiln.zeros(1)
    with pytest.raises(kiln.KernelError, match="index 9 is out of range"):  # noqa: PT012
        kernel[2](x, kiln.asarray(np.arange(256) // 28), y)
        gpu.synchronize()
    kernel[2](x, kiln.asarray(np.arange(256) % 9), y)
    assert y.numpy() == [256]


def test_oversized_tile_error_names_tile(gpu):
    a = kiln.zeros((8, 8))
    with pytest.raises(kiln.CompileError, match=r"(?s)use smaller tiles.*`\w+` takes \d+ bytes") as raised:
        matmul[compute_grid](a, a, kiln.zeros((512, 8)), [256, 256, 256])
    assert raised.value.kind == "tile-too-large"


LIBRARY = (
    "extern __device__ float shape(float);\n__global__ void apply(float* x) { x[threadIdx.x] = shape(threadIdx.x); }"
)


@pytest.mark.parametrize("lto_flags", [(False, False), (False, True), (True, False), (True, True)])
def test_ptx_and_lto_ir_link_in_any_combination(target_device, lto_flags):
    sources = LIBRARY, "#include <cmath>\n__device__ float shape(float x) { return std::sqrt(x * x * SCALE); }"
    objects = [kiln.Program(source, {"SCALE": 4}).compile(lto) for source, lto in zip(sources, lto_flags, strict=True)]
    module, x = kiln.link(*objects), kiln.zeros(8)
    assert module.image.startswith(b"\x7fELF")
    assert (b"_Z5shapef" in module.image) == (lto_flags != (True, True))
    module.get_kernel("apply")[1, 8](x)
    np.testing.assert_allclose(x.numpy(), 2 * np.arange(8), rtol=1e-6)


def test_ptx_compiles_for_an_architecture_without_a_gpu():
    source = '__global__ void k(int* x) { asm("mov.u32 %0, %%laneid;" : "=r"(*x)); }'
    images = {kiln.link(kiln.Program(source).compile(target=name)).image for name in ("sm_80", "sm_90")}
    assert len(images) == 2


def test_nvrtc_error_reports_line():
    source = "__global__ void k(float* x) {\n  *x = misspelt; // <-\n}"
    with pytest.raises(kiln.CompileError, match="misspelt") as raised:
        kiln.Program(source, name="mine.cu").compile(target="sm_90")
    assert (raised.value.file, raised.value.line) == ("mine.cu", find_line_number(source, "<-"))


@pytest.mark.skipif(ctypes.util.find_library("cuda") is not None or GPU_DEVICE == "cuda", reason="there is a driver")
def test_missing_driver_is_diagnosed():
    with pytest.raises(kiln.LaunchError, match=r'libcuda.so.1\) is not installed.*"cuda-sim"'):
        kiln.Device("cuda")


def test_missing_nvrtc_is_diagnosed(tmp_path):
    script = """
        try:
            kiln.Program("__global__ void k() {}").compile(target="sm_90")
        except kiln.CompileError as error:
            print(error)
    """
    assert "pip install 'kiln-jit[cuda" in run_python(tmp_path, script, KILN_CUDA_PATH=str(tmp_path))


@pytest.mark.parametrize("name", ["cpu", GPU_DEVICE])
@pytest.mark.parametrize("order", "CF")
def test_array_creation_fill_and_conversion(name, order):
    values = np.arange(6).reshape(2, 3)
    array = kiln.asarray(values, "float16", name, order)
    assert (array.shape, array.dtype, array.strides) == ((2, 3), "float16", (6, 2) if order == "C" else (2, 4))
    np.testing.assert_array_equal(array.numpy(), values)
    array.as_strided([3], [array.strides[1]]).fill(7)
    np.testing.assert_array_equal(array.numpy(), [[7, 7, 7], [3, 4, 5]])
    assert kiln.asarray(array, device=name) is array
    assert kiln.full((), True, device=name).numpy().dtype == bool
    assert not kiln.zeros((5, 0, 2), device=name, order=order).numpy().size


def test_host_arrays_share_memory_with_numpy():
    with kiln.Device("cpu"):
        array, values = kiln.zeros(3), np.zeros(3)
        np.from_dlpack(array)[1] = 5
        kiln.asarray(values).fill(2)
    assert (array.numpy().tolist(), values.tolist()) == ([0, 5, 0], [2, 2, 2])


@pytest.mark.parametrize(
    ("create_array", "message"),
    [
        (lambda: kiln.zeros((2, -1)), "negative"),
        (lambda: kiln.zeros(1 << 47), "not enough memory"),
        (lambda: kiln.zeros(1, "complex64"), "no dtype"),
        (lambda: kiln.zeros(1, order="K"), '"C" or "F"'),
        (lambda: kiln.zeros(2).as_strided([3], [4]), "inside"),
        (lambda: kiln.zeros(2).copy_from(np.zeros(3)), r"shape \(3,?\)"),
        (lambda: kiln.zeros(2, device="gpu"), "unknown device"),
    ],
)
def test_invalid_array_arguments_are_rejected(create_array, message):
    with pytest.raises(kiln.LaunchError, match=message):
        create_array()


def test_stream_wait_orders_launches(gpu):
    update, x = parse_kernel("x", "x[...] = 2 * x + 1"), kiln.zeros(100_000, "int32")
    first_stream, second_stream = gpu.create_stream(), gpu.create_stream()
    with first_stream:
        start = first_stream.record()
        update(x)
    second_stream.wait(first_stream.record())
    with second_stream:
        update(x)
    assert second_stream.record().seconds_since(start) > 0
    assert (x.numpy() == 3).all()


@requires_gpu
def test_pytorch_memory_streams_and_graphs_interoperate():
    import torch

    update, x = parse_kernel("x", "x[...] = 2 * x + 1"), torch.zeros(1 << 24, dtype=torch.int32, device="cuda")
    sum_kernel, sums = parse_kernel("x, y", "y[0] = kiln.sum(x)"), torch.from_dlpack(kiln.zeros(1, "int64"))
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        update(x.add_(1))
        sum_kernel(x, sums)
        assert sums.item() == 3 * len(x)
    with torch.cuda.graph(graph):
        update(x)
        sum_kernel(x, sums)
    graph.replay()
    graph.replay()
    assert sums.item() == 15 * len(x)


def test_cuda_template_calls_kernel_language(target_device):
    source = "extern __device__ float shade(float);\ntemplate <class T> __global__ void k(T* x) { *x = shade(*x); }"
    shade, x = kiln.parse("def shade(x):\n    return x + 1"), kiln.full(1, 2.0)
    kiln.link(kiln.Program(source).compile(), shade.specialize(1.0)).get_kernel("k<float>")[1, 1](x)
    assert x.numpy() == [3]
