"""Compares texture and surface objects with NumPy's padding and interpolation."""

import numpy as np
import pytest
from helpers import compile_cuda_kernel, requires_host

import kiln

pytestmark = requires_host

ADDRESS_MODES = ["wrap", "edge", "symmetric", "constant"]


def describe_image(texels, address_mode="edge", is_linear=False, is_normalized=False, reads_floats=False):
    """Returns the descriptor of `texels`, whose axes are z, y, x and the channels. Its address is the object."""
    depth, height, width, channel_count = texels.shape
    fields = [width, height, depth, channel_count, texels.itemsize, "iuf".index(texels.dtype.kind)]
    fields += [ADDRESS_MODES.index(address_mode)] * 3 + [is_linear, is_normalized, reads_floats, 0, 0, 0, 0]
    return np.append(np.array([texels.ctypes.data, texels.strides[1]], np.uint64), np.array(fields, "i4").view("u8"))


@pytest.fixture(scope="module")
def sample_texture():
    return compile_cuda_kernel("""
        __global__ void k(cudaTextureObject_t image, const float* x, float y, float* out) {
          out[threadIdx.x] = tex2D<float>(image, x[threadIdx.x], y);
        }""")


@pytest.mark.parametrize("is_linear", [False, True])
@pytest.mark.parametrize("address_mode", ADDRESS_MODES)
def test_address_and_filter_modes(rng, sample_texture, address_mode, is_linear):
    texels = rng.integers(0, 64, (1, 4, 8, 1)).astype(np.float32)
    descriptor = describe_image(texels, address_mode, is_linear, is_normalized=True)
    x, out = (rng.integers(-100, 160, 64) / 8).astype(np.float32), np.zeros(64, np.float32)
    sample_texture[1, 64](descriptor.ctypes.data, x / 8, 1.75 / 4, out)
    rows = np.pad(texels[0, :, :, 0], ((0, 0), (16, 16)), address_mode)
    linear = np.interp(x + 16, np.arange(40) + 0.5, 0.75 * rows[1] + 0.25 * rows[2])
    np.testing.assert_array_equal(out, linear if is_linear else rows[1, (x + 16).astype(int)])


def test_channel_formats(rng):
    source = """
        __global__ void k(cudaTextureObject_t colors, cudaTextureObject_t shorts, float4* out, int* fetched) {
          out[threadIdx.x] = tex2DLayered<float4>(colors, threadIdx.x, 2, 1);
          fetched[threadIdx.x] = tex1Dfetch<short>(shorts, threadIdx.x);
        }"""
    colors, shorts = rng.integers(0, 256, (2, 3, 8, 4), np.uint8), rng.integers(-999, 999, (1, 1, 6, 1), np.int16)
    descriptors = describe_image(colors, reads_floats=True), describe_image(shorts)
    out, fetched = np.zeros((8, 4), np.float32), np.ones(8, np.int32)
    compile_cuda_kernel(source)[1, 8](*[descriptor.ctypes.data for descriptor in descriptors], out, fetched)
    np.testing.assert_array_equal(out, colors[1, 2] / np.float32(255))
    assert fetched.tolist() == [*shorts.ravel(), 0, 0]


def test_surface_boundary_modes():
    kernel = compile_cuda_kernel("""
        __global__ void k(cudaSurfaceObject_t image, int row) {
          const int x = 4 * threadIdx.x;
          const int sum = surf2Dread<int>(image, x + 4, 0, cudaBoundaryModeClamp) +
                          surf2Dread<int>(image, x - 4, 0, cudaBoundaryModeZero);
          surf2Dwrite(sum, image, x, row);
        }""")
    texels = np.array([[1, 2, 4, 8], [0, 0, 0, 0]], np.int32).reshape(1, 2, 4, 1)
    descriptor = describe_image(texels)
    kernel[1, 4](descriptor.ctypes.data, 1)
    assert texels[0, 1].ravel().tolist() == [2, 5, 10, 12]
    with pytest.raises(kiln.KernelError, match="inside the surface"):
        kernel[1, 4](descriptor.ctypes.data, 2)
