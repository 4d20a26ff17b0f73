#pragma once

#include "prelude/core.h"

namespace kiln {

template <class T>
bool is_ordered_before(T a, T b) {
  return (a < b) | ((b != b) & (a == a));
}

/// Returns the index of `order[i]` after its sorted run of `run_length` indices is merged with the adjacent run.
template <class T>
i64 merged_index(const T* keys, const i64* order, i64 i, i64 run_length, i64 count) {
  const bool is_left = (i & run_length) == 0;
  const i64 other_begin = min((i ^ run_length) & -run_length, count);
  const T key = keys[order[i]];
  i64 low = other_begin;
  for (i64 high = min(other_begin + run_length, count); low < high;) {
    const i64 middle = (low + high) / 2;
    const T other_key = keys[order[middle]];
    const bool is_after = is_left ? is_ordered_before(other_key, key) : !is_ordered_before(key, other_key);
    low = is_after ? middle + 1 : low;
    high = is_after ? high : middle;
  }
  return (i & ~run_length) + (low - other_begin);
}

/// Writes to `order` the stable merge sort permutation of `keys`, with NaN last. `order` and `scratch` have `count`
/// elements.
template <class T>
__attribute__((noinline)) void argsort(const T* keys, i64* order, i64* scratch, i64 count) {
  int pass_count = 0;
  while (i64{1} << pass_count < count) ++pass_count;
  i64* source = pass_count % 2 == 0 ? order : scratch;
  i64* destination = pass_count % 2 == 0 ? scratch : order;
  for (i64 i = 0; i < count; ++i) source[i] = i;
  for (i64 width = 1; width < count; width *= 2) {
    for (i64 begin = 0; begin < count; begin += 2 * width) {
      const i64 middle = min(begin + width, count);
      const i64 end = min(middle + width, count);
      i64 left = begin;
      i64 right = middle;
      i64 output_index = begin;
      while (left < middle && right < end) {
        const bool takes_right = is_ordered_before(keys[source[right]], keys[source[left]]);
        destination[output_index++] = source[takes_right ? right : left];
        right += takes_right;
        left += !takes_right;
      }
      while (left < middle) destination[output_index++] = source[left++];
      while (right < end) destination[output_index++] = source[right++];
    }
    i64* const merged_indices = destination;
    destination = source;
    source = merged_indices;
  }
}

}  // namespace kiln
