// Reductions and scans over a `thread_block_tile` or a `coalesced_group`.
#pragma once

#include "groups.h"

#define __KILN_COMBINER(name, ...)                                                \
  template <class T>                                                              \
  struct name {                                                                   \
    __device__ T operator()(const T& a, const T& b) const { return __VA_ARGS__; } \
  };

namespace cooperative_groups {

__KILN_COMBINER(plus, a + b)
__KILN_COMBINER(less, b < a ? b : a)
__KILN_COMBINER(greater, a < b ? b : a)
__KILN_COMBINER(bit_and, (a & b))
__KILN_COMBINER(bit_or, a | b)
__KILN_COMBINER(bit_xor, a ^ b)

template <unsigned Size, class Parent, class T, class Combine>
  requires(Size <= 32)
__device__ T reduce(const thread_block_tile<Size, Parent>& tile, T value, Combine combine) {
#pragma unroll
  for (unsigned lane_mask = Size / 2; lane_mask > 0; lane_mask /= 2)
    value = combine(value, tile.shfl_xor(value, lane_mask));
  return value;
}

template <class T, class Combine>
__device__ T reduce(const coalesced_group& group, T value, Combine combine) {
  return __kiln_reduce(group.members(), value, combine);
}

template <class Group, class T, class Combine = plus<T>>
__device__ T inclusive_scan(const Group& group, T value, Combine combine = {}) {
  for (unsigned distance = 1; distance < group.size(); distance *= 2) {
    const T prefix = group.shfl_up(value, distance);
    if (group.thread_rank() >= distance) value = combine(prefix, value);
  }
  return value;
}

template <class Group, class T, class Combine = plus<T>>
__device__ T exclusive_scan(const Group& group, T value, Combine combine = {}) {
  const T prefix = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() == 0 ? T() : prefix;
}

}  // namespace cooperative_groups
