import numpy as np

from textbook.cases import create_floats, create_output, register_case


def create_image(rng, size):
    return rng.integers(0, 256, (size, size + 5), np.uint8)


@register_case(lambda rng, size: (create_image(rng, size), create_output(size - 2, size + 3)))
def compute_sobel_magnitude(image, out):
    p = image.astype(np.float32)
    gx = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    gy = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    out[:] = np.sqrt(gx**2 + gy**2)


@register_case(lambda rng, size: (create_image(rng, size), 2, create_image(rng, size)))
def blur_with_summed_area_table(image, radius, out):
    height, width = image.shape
    table = np.zeros((height + 1, width + 1), np.int64)
    table[1:, 1:] = image.astype(np.int64).cumsum(axis=0).cumsum(axis=1)
    for y in range(height):
        for x in range(width):
            top, bottom = max(y - radius, 0), min(y + radius + 1, height)
            left, right = max(x - radius, 0), min(x + radius + 1, width)
            total = table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]
            out[y, x] = total // ((bottom - top) * (right - left))


@register_case(lambda rng, size: (create_image(rng, size), create_image(rng, size)))
def apply_median_filter(image, out):
    for y in range(1, image.shape[0] - 1):
        for x in range(1, image.shape[1] - 1):
            out[y, x] = np.sort(image[y - 1 : y + 2, x - 1 : x + 2].ravel())[4]


@register_case(lambda rng, size: (create_image(rng, size), create_image(rng, size)))
def dither_floyd_steinberg(image, out):
    height, width = image.shape
    pixels = image.astype(np.int32)
    for y in range(height):
        for x in range(width):
            old = pixels[y, x]
            new = 255 if old > 127 else 0
            pixels[y, x] = new
            error = old - new
            if x + 1 < width:
                pixels[y, x + 1] += error * 7 // 16
            if y + 1 < height:
                if x > 0:
                    pixels[y + 1, x - 1] += error * 3 // 16
                pixels[y + 1, x] += error * 5 // 16
                if x + 1 < width:
                    pixels[y + 1, x + 1] += error // 16
    out[:] = pixels


@register_case(lambda rng, size: (create_floats(rng, size, size + 5) > 0, 4))
def run_game_of_life(board, generation_count):
    height, width = board.shape
    cells = board.astype(np.uint8)
    for _ in range(generation_count):
        padded = np.zeros((height + 2, width + 2), np.uint8)
        padded[1:-1, 1:-1] = cells
        neighbors = np.zeros_like(cells)
        for dy in range(3):
            for dx in range(3):
                neighbors += padded[dy : dy + height, dx : dx + width]
        neighbors -= cells
        cells[:] = (neighbors == 3) | ((cells == 1) & (neighbors == 2))
    board[:] = cells


@register_case(lambda rng, size: (create_image(rng, size), create_image(rng, size)))
def equalize_histogram(image, out):
    histogram = np.zeros(256, np.int64)
    for row in image:
        for pixel in row:
            histogram[pixel] += 1
    cdf = np.cumsum(histogram)
    lookup = (cdf * 255 // cdf[-1]).astype(np.uint8)
    out[:] = lookup[image]
