// CUDA's collective operations: barriers, votes, shuffles and reductions.
#pragma once

#include "atomics.h"
#include "device_functions.h"
#include "vector_types.h"

// Clang has a builtin of this name.
#define __syncthreads __kiln_sync_block

__KILN_DEVICE int __syncthreads_count(int vote) {
  __shared__ int votes;
  __syncthreads();
  atomicExch(&votes, 0);
  __syncthreads();
  atomicAdd(&votes, int(vote != 0));
  __syncthreads();
  return votes;
}
__KILN_DEVICE int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
__KILN_DEVICE int __syncthreads_and(int vote) { return __syncthreads_count(vote == 0) == 0; }

__KILN_INTRINSIC void __barrier_sync(unsigned barrier) { asm volatile("barrier.sync %0;" ::"r"(barrier) : "memory"); }
__KILN_INTRINSIC void __barrier_sync_count(unsigned barrier, unsigned thread_count) {
  asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(thread_count) : "memory");
}

__KILN_DEVICE void __syncwarp(unsigned member_mask = ~0U) { __kiln_sync_warp(member_mask); }
__KILN_DEVICE unsigned __activemask() { return __kiln_active_lanes(); }
__KILN_DEVICE unsigned __ballot_sync(unsigned member_mask, int vote) { return __kiln_ballot(member_mask, vote); }
__KILN_DEVICE int __any_sync(unsigned member_mask, int vote) { return __ballot_sync(member_mask, vote) != 0; }
__KILN_DEVICE int __all_sync(unsigned member_mask, int vote) { return __ballot_sync(member_mask, vote == 0) == 0; }
__KILN_DEVICE int __uni_sync(unsigned member_mask, int vote) {
  return __all_sync(member_mask, vote) | (__any_sync(member_mask, vote) ^ 1);
}

/// Returns the `value` of lane `source_lane`, shuffling one 32-bit word at a time.
template <class T>
__KILN_DEVICE T __kiln_shuffle_value(unsigned member_mask, T value, unsigned source_lane) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = __kiln_shuffle(member_mask, word, source_lane);
  __builtin_memcpy(&value, words, sizeof(T));
  return value;
}

// A lane whose source is outside its group of `width` lanes keeps its own value.

template <class T>
__KILN_DEVICE T __shfl_sync(unsigned member_mask, T value, int source_lane, int width = 32) {
  return __kiln_shuffle_value(member_mask, value,
                              (width == 32 ? 0 : __kiln_lane() & -width) | (source_lane & (width - 1)));
}

template <class T>
__KILN_DEVICE T __shfl_up_sync(unsigned member_mask, T value, unsigned distance, int width = 32) {
  const unsigned lane = __kiln_lane();
  distance &= 31;
  return __kiln_shuffle_value(member_mask, value, (lane & (width - 1)) >= distance ? lane - distance : lane);
}

template <class T>
__KILN_DEVICE T __shfl_down_sync(unsigned member_mask, T value, unsigned distance, int width = 32) {
  const unsigned lane = __kiln_lane();
  distance &= 31;
  return __kiln_shuffle_value(member_mask, value, (lane & (width - 1)) + distance < width ? lane + distance : lane);
}

template <class T>
__KILN_DEVICE T __shfl_xor_sync(unsigned member_mask, T value, int lane_mask, int width = 32) {
  const unsigned lane = __kiln_lane();
  const unsigned source_lane = lane ^ (lane_mask & 31);
  return __kiln_shuffle_value(member_mask, value, source_lane <= (lane | (width - 1)) ? source_lane : lane);
}

// The forms without `_sync` involve the active lanes.
#define __KILN_UNSYNCHRONIZED(name)                  \
  template <class... Operands>                       \
  __KILN_DEVICE auto name(Operands... operands) {    \
    return name##_sync(__activemask(), operands...); \
  }
__KILN_UNSYNCHRONIZED(__shfl)
__KILN_UNSYNCHRONIZED(__shfl_up)
__KILN_UNSYNCHRONIZED(__shfl_down)
__KILN_UNSYNCHRONIZED(__shfl_xor)
__KILN_UNSYNCHRONIZED(__ballot)
__KILN_UNSYNCHRONIZED(__any)
__KILN_UNSYNCHRONIZED(__all)

/// Calls `visit(lane, value of that lane)` for each active lane of `member_mask`, in ascending order.
template <class T, class Visit>
__KILN_DEVICE void __kiln_for_each_member(unsigned member_mask, T value, Visit visit) {
  for (unsigned remaining_lanes = __ballot_sync(member_mask, 1); remaining_lanes != 0;
       remaining_lanes &= remaining_lanes - 1) {
    const unsigned lane = __builtin_ctz(remaining_lanes);
    visit(lane, __kiln_shuffle_value(member_mask, value, lane));
  }
}

template <class T, class Combine>
__KILN_DEVICE T __kiln_reduce(unsigned member_mask, T value, Combine combine) {
  if (__ballot_sync(member_mask, 1) == ~0U) {
#pragma unroll
    for (int lane_mask = 16; lane_mask > 0; lane_mask /= 2)
      value = combine(value, __shfl_xor_sync(member_mask, value, lane_mask));
    return value;
  }
  T accumulator = value;
  bool is_first = true;
  __kiln_for_each_member(member_mask, value, [&](unsigned /*lane*/, T lane_value) {
    accumulator = is_first ? lane_value : combine(accumulator, lane_value);
    is_first = false;
  });
  return accumulator;
}

#define __KILN_WARP_REDUCTION(name, ...)                                               \
  template <class T>                                                                   \
  __KILN_DEVICE T __reduce_##name##_sync(unsigned member_mask, T value) {              \
    return __kiln_reduce(member_mask, value, [](T a, T b) { return T(__VA_ARGS__); }); \
  }
__KILN_WARP_REDUCTION(add, 0U + a + b)
__KILN_WARP_REDUCTION(min, min(a, b))
__KILN_WARP_REDUCTION(max, max(a, b))
__KILN_WARP_REDUCTION(and, (a & b))
__KILN_WARP_REDUCTION(or, a | b)
__KILN_WARP_REDUCTION(xor, a ^ b)

template <class T>
__KILN_DEVICE unsigned __match_any_sync(unsigned member_mask, T value) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  unsigned matching_lanes = 0;
  __kiln_for_each_member(member_mask, bits, [&](unsigned lane, auto lane_value) {
    matching_lanes |= unsigned(lane_value == bits) << lane;
  });
  return matching_lanes;
}

template <class T>
__KILN_DEVICE unsigned __match_all_sync(unsigned member_mask, T value, int* all_match) {
  *all_match = __match_any_sync(member_mask, value) == __ballot_sync(member_mask, 1);
  return *all_match != 0 ? member_mask : 0;
}
