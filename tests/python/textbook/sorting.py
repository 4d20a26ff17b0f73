import numpy as np

from textbook.cases import register_case


def create_keys(rng, size):
    return (rng.integers(-99, 100, size, np.int32),)


@register_case(lambda rng, size: (rng.integers(-99, 100, (4, size), np.int16),))
def sort_columns_of_four(rows):
    a, b, c, d = rows[0], rows[1], rows[2], rows[3]
    a, b = np.minimum(a, b), np.maximum(a, b)
    c, d = np.minimum(c, d), np.maximum(c, d)
    a, c = np.minimum(a, c), np.maximum(a, c)
    b, d = np.minimum(b, d), np.maximum(b, d)
    b, c = np.minimum(b, c), np.maximum(b, c)
    rows[0], rows[1], rows[2], rows[3] = a, b, c, d


@register_case(lambda rng, size: create_keys(rng, 1 << size.bit_length()))
def sort_bitonic(keys):
    index = np.arange(len(keys))
    values = keys.copy()
    k = 2
    while k <= len(keys):
        j = k // 2
        while j > 0:
            partner = values[index ^ j]
            takes_minimum = ((index & k) == 0) == ((index & j) == 0)
            values = np.where(takes_minimum, np.minimum(values, partner), np.maximum(values, partner))
            j //= 2
        k *= 2
    keys[:] = values


@register_case(create_keys)
def sort_odd_even_transposition(keys):
    for phase in range(len(keys)):
        left, right = keys[phase % 2 : -1 : 2], keys[phase % 2 + 1 :: 2]
        low, high = np.minimum(left, right), np.maximum(left, right)
        left[:] = low
        right[:] = high


@register_case(create_keys)
def sort_by_insertion(keys):
    for i in range(1, len(keys)):
        key = keys[i]
        j = i - 1
        while j >= 0 and keys[j] > key:
            keys[j + 1] = keys[j]
            j -= 1
        keys[j + 1] = key


@register_case(create_keys)
def sort_by_merging(keys):
    n = len(keys)
    source, target = keys.copy(), np.zeros_like(keys)
    width = 1
    while width < n:
        for start in range(0, n, 2 * width):
            middle, end = min(start + width, n), min(start + 2 * width, n)
            i, j = start, middle
            for k in range(start, end):
                if i < middle and (j >= end or source[i] <= source[j]):
                    target[k] = source[i]
                    i += 1
                else:
                    target[k] = source[j]
                    j += 1
        source, target = target, source
        width *= 2
    keys[:] = source


@register_case(lambda rng, size: (rng.integers(0, 1 << 12, size, np.uint32), 12))
def sort_by_radix(keys, bit_count):
    source, target = keys.copy(), np.zeros_like(keys)
    for shift in range(0, bit_count, 4):
        digits = (source >> shift) & 15
        counts = np.zeros(16, np.int64)
        for digit in digits:
            counts[digit] += 1
        offsets = np.cumsum(counts) - counts
        for i in range(len(keys)):
            target[offsets[digits[i]]] = source[i]
            offsets[digits[i]] += 1
        source, target = target, source
    keys[:] = source
