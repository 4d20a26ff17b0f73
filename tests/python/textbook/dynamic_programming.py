import math

import numpy as np

from textbook.cases import create_output, register_case


def create_strings(rng, size):
    return rng.integers(0, 4, size, np.uint8), rng.integers(0, 4, size + 3, np.uint8), create_output(1, dtype=np.int64)


@register_case(create_strings)
def compute_edit_distance(a, b, out):
    previous = np.arange(len(b) + 1)
    current = np.zeros(len(b) + 1, np.int64)
    for i in range(1, len(a) + 1):
        current[0] = i
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            current[j] = min(previous[j] + 1, current[j - 1] + 1, previous[j - 1] + cost)
        previous, current = current, previous
    out[0] = previous[len(b)]


@register_case(create_strings)
def compute_longest_common_subsequence(a, b, out):
    previous = np.zeros(len(b) + 1, np.int32)
    current = np.zeros(len(b) + 1, np.int32)
    for symbol in a:
        for j in range(len(b)):
            if symbol == b[j]:
                current[j + 1] = previous[j] + 1
            else:
                current[j + 1] = max(previous[j + 1], current[j])
        previous[:] = current
    out[0] = current[-1]


@register_case(lambda rng, size: (*rng.integers(1, 12, (2, size)), 40, create_output(41, dtype=np.int64)))
def solve_knapsack(weights, values, capacity, out):
    best = np.zeros(capacity + 1, np.int64)
    for weight, value in zip(weights, values):  # noqa: B905
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    out[:] = best


@register_case(lambda rng, size: (rng.integers(1, 30, size + 1), create_output(size, size, dtype=np.int64)))
def order_matrix_chain(dimensions, cost):
    n = len(dimensions) - 1
    for length in range(2, n + 1):
        for i in range(n - length + 1):
            j = i + length - 1
            best = math.inf
            for k in range(i, j):
                best = min(best, cost[i, k] + cost[k + 1, j] + dimensions[i] * dimensions[k + 1] * dimensions[j + 1])
            cost[i, j] = best


@register_case(lambda rng, size: (rng.integers(1, 100, (size, size), np.int32),))
def run_floyd_warshall(distance):
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, distance[:, k, None] + distance[None, k, :])


@register_case(
    lambda rng, size: (*rng.integers(-50, 0, (2, 6, 6)), rng.integers(0, 6, size), create_output(size, dtype=np.int64))
)
def decode_viterbi(log_transition, log_emission, observations, path):
    step_count = len(observations)
    backpointers = np.zeros((step_count, len(log_emission)), np.int64)
    score = log_emission[:, observations[0]].copy()
    for t in range(1, step_count):
        candidates = score[:, None] + log_transition
        backpointers[t] = np.argmax(candidates, axis=0)
        score = np.max(candidates, axis=0) + log_emission[:, observations[t]]
    path[-1] = np.argmax(score)
    for t in range(step_count - 1, 0, -1):
        path[t - 1] = backpointers[t, path[t]]


@register_case(lambda rng, size: (rng.integers(0, 255, (size, size + 2)), create_output(size + 2, dtype=np.int64)))
def compute_seam_costs(energy, out):
    cost = energy[0].copy()
    for row in energy[1:]:
        best = cost.copy()
        best[1:] = np.minimum(best[1:], cost[:-1])
        best[:-1] = np.minimum(best[:-1], cost[1:])
        cost = best + row
    out[:] = cost
