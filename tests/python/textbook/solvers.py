import numpy as np

from textbook.cases import create_floats, create_output, register_case


def create_system(rng, size):
    """`a` is symmetric and diagonally dominant, so rounding errors do not grow."""
    a = create_floats(rng, size, size)
    return (a + a.T) / size + 3 * np.eye(size, dtype=np.float32), create_floats(rng, size), create_output(size)


def create_permuted_system(rng, size):
    a, b, x = create_system(rng, size)
    return rng.permutation(a), b, x


@register_case(lambda rng, size: (*create_system(rng, size), 3))
def solve_jacobi(a, b, out, iteration_count):
    n = len(b)
    x, x_new = np.zeros(n), np.zeros(n)
    for _ in range(iteration_count):
        for i in range(n):
            total = 0.0
            for j in range(n):
                if j != i:
                    total += a[i, j] * x[j]
            x_new[i] = (b[i] - total) / a[i, i]
        x, x_new = x_new, x
    out[:] = x


@register_case(lambda rng, size: (*create_system(rng, size), 2))
def solve_gauss_seidel(a, b, x, iteration_count):
    for _ in range(iteration_count):
        for i in range(len(b)):
            x[i] = (b[i] - a[i, :i] @ x[:i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]


@register_case(lambda rng, size: (*create_system(rng, size), 1e-6))
def solve_conjugate_gradient(a, b, x, tolerance):
    r = b - a @ x
    p = r.copy()
    old_norm = r @ r
    for _ in range(len(b)):
        ap = a @ p
        alpha = old_norm / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        new_norm = r @ r
        if np.sqrt(new_norm) < tolerance:
            break
        p = r + new_norm / old_norm * p
        old_norm = new_norm


@register_case(create_permuted_system)
def solve_gaussian_elimination(a, b, x):
    n = len(b)
    for k in range(n):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            row = a[k].copy()
            a[k] = a[pivot]
            a[pivot] = row
            b[k], b[pivot] = b[pivot], b[k]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - np.sum(a[i, i + 1 :] * x[i + 1 :])) / a[i, i]


@register_case(lambda rng, size: (*create_floats(rng, 3, size), create_floats(rng, size) + 4, create_output(size)))
def solve_tridiagonal(lower, upper, rhs, diagonal, x):
    n = len(rhs)
    b, d = diagonal.copy(), rhs.copy()
    for i in range(1, n):
        w = lower[i] / b[i - 1]
        b[i] -= w * upper[i - 1]
        d[i] -= w * d[i - 1]
    x[-1] = d[-1] / b[-1]
    for i in reversed(range(n - 1)):
        x[i] = (d[i] - upper[i] * x[i + 1]) / b[i]


@register_case(lambda rng, size: (create_floats(rng, size, low=0.5, high=50), create_output(size)))
def compute_newton_square_roots(a, out):
    x = a.copy()
    while True:
        previous = x
        x = 0.5 * (x + a / x)
        if np.max(np.abs(x - previous)) < 1e-4:
            break
    out[:] = x
