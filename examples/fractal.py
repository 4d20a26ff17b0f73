"""Links a library kernel with a user-supplied device function, inlines the function, and launches the kernel."""

import argparse
import os
import struct
import time
import webbrowser
import zlib
from pathlib import Path

import numpy as np

import kiln

WIDTH, HEIGHT, STEPS = 1024, 512, 1000
BLOCK = (16, 16)
ULP = np.spacing(np.float32(4))

LIBRARY = """
extern __device__ void generate_art(float* pixels);

extern "C" __global__ void render(float* pixels) {
  generate_art(pixels);
}
"""

# The device function. INITIALIZER declares the initial point (x, y) of a pixel's orbit and the constant (cx, cy).
FRACTAL_TEMPLATE = """
__device__ void generate_art(float* pixels) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (column >= WIDTH || row >= HEIGHT) return;
  const float u = (float)column / WIDTH, v = (float)row / HEIGHT;
  INITIALIZER

  int step = 0;
  while (step < STEPS && x * x + y * y <= 4.0f) {
    const float next_x = x * x - y * y + cx;
    y = 2.0f * x * y + cy;
    x = next_x;
    ++step;
  }

  const float intensity = step == STEPS ? 0.0f : sqrtf((float)step / STEPS);
  float* pixel = pixels + 4 * (row * WIDTH + column);
  pixel[0] = fminf(1.0f, 6.0f * intensity * intensity);
  pixel[1] = fminf(1.0f, 1.8f * intensity);
  pixel[2] = fminf(1.0f, 3.2f * intensity * (1.0f - intensity));
  pixel[3] = 1.0f;
}
"""
INITIALIZERS = {
    "mandelbrot": "float x = 0.0f, y = 0.0f; const float cx = 3.5f * u - 2.5f, cy = 2.0f * v - 1.0f;",
    "julia": "float x = 4.0f * u - 2.0f, y = 2.0f * v - 1.0f; const float cx = -0.8f, cy = 0.156f;",
}


def generate_source(target: str) -> str:
    return FRACTAL_TEMPLATE.replace("INITIALIZER", INITIALIZERS[target])


def create_defines(width: int = WIDTH, height: int = HEIGHT) -> dict[str, int]:
    return {"WIDTH": width, "HEIGHT": height, "STEPS": STEPS}


def compute_grid(width: int = WIDTH, height: int = HEIGHT) -> tuple[int, int]:
    return kiln.ceildiv(width, BLOCK[0]), kiln.ceildiv(height, BLOCK[1])


def compute_reference(target: str, width: int = WIDTH, height: int = HEIGHT) -> tuple[np.ndarray, np.ndarray]:
    """Returns the image, computed by NumPy in float32 without fused multiply-add, and a mask of the chaotic orbits.

    A chaotic orbit amplifies a 1-ulp error until it can change the iteration count.
    """
    v, u = (
        np.float32(indices.ravel()) / size
        for indices, size in zip(np.mgrid[:height, :width], (height, width), strict=True)
    )
    zero = np.zeros_like(u)
    initial_values = {
        "mandelbrot": (zero, zero, 3.5 * u - 2.5, 2 * v - 1),
        "julia": (4 * u - 2, 2 * v - 1, zero - 0.8, zero + 0.156),
    }
    (x, y, cx, cy), active_indices, steps = initial_values[target], np.arange(u.size), np.zeros_like(u)
    error, is_chaotic = zero + ULP, np.zeros(u.size, bool)
    for _ in range(STEPS):
        squared_radius = x * x + y * y
        radius, is_bounded = np.sqrt(squared_radius), squared_radius <= 4
        is_chaotic[active_indices] |= np.abs(radius - 2) < error
        if not is_bounded.all():
            active_indices, x, y, cx, cy, radius, error = (
                array[is_bounded] for array in (active_indices, x, y, cx, cy, radius, error)
            )
        x, y, error = x * x - y * y + cx, 2 * x * y + cy, np.minimum((2 * radius + error) * error + ULP, 4)
        steps[active_indices] += 1
    intensity = np.where(steps == STEPS, 0, np.sqrt(steps / STEPS))
    channels = [6 * intensity * intensity, 1.8 * intensity, 3.2 * intensity * (1 - intensity), zero + 1]
    return np.minimum(1, np.stack(channels, -1)).reshape(height, width, 4), is_chaotic.reshape(height, width)


def check_pixels(pixels: np.ndarray, expected: np.ndarray, is_chaotic: np.ndarray) -> float:
    """Returns the fraction of pixels that differ. Fused multiply-add may change only those in `is_chaotic`."""
    is_mismatch = ~(np.abs(pixels - expected).max(-1) <= 1e-5)
    assert not is_mismatch[~is_chaotic].any(), np.argwhere(is_mismatch & ~is_chaotic)
    return float(is_mismatch.mean())


def write_png(path: Path, pixels: np.ndarray) -> None:
    def encode_chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, _ = pixels.shape
    rows = np.pad((pixels * 255).round().astype(np.uint8).reshape(height, -1), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)
    chunks = (
        encode_chunk(b"IHDR", header)
        + encode_chunk(b"IDAT", zlib.compress(rows.tobytes(), 9))
        + encode_chunk(b"IEND", b"")
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=[*INITIALIZERS, "all"], default="all")
    parser.add_argument("--format", choices=["ptx", "ltoir"], default="ltoir", help="ltoir optimises at link time")
    parser.add_argument("--display", action="store_true", help="open each image")
    parser.add_argument("--output", type=Path, default=Path(), help="the output directory for the PNG files")
    parser.add_argument("--size", type=int, nargs=2, default=[WIDTH, HEIGHT], metavar=("WIDTH", "HEIGHT"))
    options = parser.parse_args()
    width, height = options.size
    options.output.mkdir(parents=True, exist_ok=True)

    library = kiln.Program(LIBRARY).compile(lto=options.format == "ltoir")
    for target in INITIALIZERS if options.target == "all" else [options.target]:
        pixels = kiln.zeros((height, width, 4))
        start = time.perf_counter()
        fractal_object = kiln.Program(generate_source(target), defines=create_defines(width, height)).compile(
            lto=options.format == "ltoir"
        )
        render = kiln.link(library, fractal_object).get_kernel("render")[compute_grid(width, height), BLOCK]
        render(pixels)
        first_seconds = time.perf_counter() - start
        later_seconds = kiln.benchmark(lambda render=render, pixels=pixels: render(pixels)).median

        mismatch_fraction = check_pixels(pixels.numpy(), *compute_reference(target, width, height))
        path = options.output / f"{target}.png"
        write_png(path, pixels.numpy())
        print(
            f"{path}: correct ({mismatch_fraction:.1%} of pixels differ, all with chaotic orbits); "
            f"{1e3 * first_seconds:.0f} ms to compile, link and run, then {1e3 * later_seconds:.1f} ms per image"
        )
        if options.display and not (
            (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
            and webbrowser.open(path.resolve().as_uri())
        ):
            print("Cannot open the image: no display is available.")


if __name__ == "__main__":
    main()
