import numpy as np

from textbook.cases import create_floats, create_output, register_case


@register_case(lambda rng, size: (rng.integers(0, 9, (2, size)), 30, create_output(size, dtype=np.int64)))
def advance_fibonacci(starts, step_count, out):
    a, b = starts[0].copy(), starts[1].copy()
    for _ in range(step_count):
        a, b = b, a + b
    out[:] = a


@register_case(lambda rng, size: (create_floats(rng, size), 7, create_output(size)))
def evaluate_chebyshev(x, degree, out):
    previous = np.ones(len(x), x.dtype)
    current = x.copy()
    for _ in range(1, degree):
        previous, current = current, 2 * x * current - previous
    out[:] = current


@register_case(lambda rng, size: (create_floats(rng, size), 8, create_output(size)))
def evaluate_legendre(x, degree, out):
    p0 = np.ones(len(x))
    p1 = x
    for k in range(2, degree + 1):
        p2 = ((2 * k - 1) * x * p1 - (k - 1) * p0) / k
        p0 = p1
        p1 = p2
    out[:] = p1


@register_case(lambda rng, size: (create_floats(rng, 9), create_floats(rng, size), create_output(size)))
def evaluate_clenshaw(coefficients, x, out):
    b1 = np.zeros_like(x)
    b2 = np.zeros_like(x)
    for k in range(len(coefficients) - 1, 0, -1):
        b1, b2 = coefficients[k] + 2 * x * b1 - b2, b1
    out[:] = coefficients[0] + x * b1 - b2


@register_case(lambda rng, size: (*rng.integers(1, 10**6, (2, size)), create_output(3, size, dtype=np.int64)))
def compute_extended_gcd(a, b, out):
    for i in range(len(a)):
        old_r, r = a[i], b[i]
        old_s, s = 1, 0
        old_t, t = 0, 1
        while r != 0:
            quotient = old_r // r
            old_r, r = r, old_r - quotient * r
            old_s, s = s, old_s - quotient * s
            old_t, t = t, old_t - quotient * t
        out[0, i], out[1, i], out[2, i] = old_r, old_s, old_t


@register_case(lambda rng, size: (rng.integers(0, 99, (5, 5)), size, 10007, create_output(5, 5, dtype=np.int64)))
def compute_modular_matrix_power(matrix, exponent, modulus, out):
    result = np.zeros(matrix.shape, np.int64)
    for i in range(len(matrix)):
        result[i, i] = 1
    base = matrix % modulus
    while exponent > 0:
        if exponent & 1:
            result = result @ base % modulus
        base = base @ base % modulus
        exponent >>= 1
    out[:] = result


@register_case(lambda rng, size: (create_output(size, size, dtype=np.int64),))
def fill_pascal_triangle(triangle):
    row = np.zeros(triangle.shape[1], np.int64)
    row[0] = 1
    for i in range(len(triangle)):
        triangle[i] = row
        row[1:] += row[:-1]


@register_case(lambda rng, size: (create_floats(rng, size, 11), create_output(11), create_output(11)))
def compute_welford_moments(samples, out_mean, out_variance):
    mean = np.zeros(samples.shape[1])
    m2 = np.zeros(samples.shape[1])
    for count, sample in enumerate(samples, 1):
        delta = sample - mean
        mean += delta / count
        m2 += delta * (sample - mean)
    out_mean[:] = mean
    out_variance[:] = m2 / (len(samples) - 1)
