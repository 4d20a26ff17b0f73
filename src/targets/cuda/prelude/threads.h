// Collective operations of threads: barriers, shuffles, votes and reductions.
#pragma once

#include "prelude/rounding.h"
#include "prelude/services.h"

namespace kiln {

inline constexpr unsigned full_warp_mask = ~0U;

inline u32 get_block_size() { return blockDim.x * blockDim.y * blockDim.z; }
inline u32 get_thread_rank() { return (((threadIdx.z * blockDim.y) + threadIdx.y) * blockDim.x) + threadIdx.x; }

/// The default cleanup action, which a thread runs before a barrier makes it exit.
struct NoCleanup {
  void operator()() const {}
};

inline void sync_warp() { __syncwarp(); }

// A barrier with a nonzero `expected_count` makes the remaining threads exit when one has failed. On the CPU, an error
// ends the launch directly.
#ifdef __KILN__

template <int expected_count = 0, class Cleanup = NoCleanup>
void sync_threads(Cleanup /*clean_up*/ = {}) {
  __syncthreads();
}

#else

template <int expected_count = 0, class Cleanup = NoCleanup>
void sync_threads(Cleanup clean_up = {}) {
  if constexpr (expected_count == 0) {
    __syncthreads();
  } else if (__syncthreads_count(1) < expected_count) {
    clean_up();
    exit_thread();
  }
}

#endif

inline void sync_cluster() { asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory"); }

/// Shuffles for a warp that has all 32 lanes.
namespace full_warp {

template <class T>
T shuffle(T value, i64 lane) {
  return __shfl_sync(full_warp_mask, value, int(lane));
}

template <class T>
T shuffle_up(T value, i64 delta) {
  return __shfl_up_sync(full_warp_mask, value, unsigned(delta));
}

template <class T>
T shuffle_down(T value, i64 delta) {
  return __shfl_down_sync(full_warp_mask, value, unsigned(delta));
}

template <class T>
T shuffle_xor(T value, i64 lane_mask) {
  return __shfl_xor_sync(full_warp_mask, value, int(lane_mask));
}

}  // namespace full_warp

inline bool has_partial_warp() { return get_block_size() % 32 != 0; }
inline u32 get_lane() { return get_thread_rank() % 32; }

/// Returns the `value` of `source_lane`, or this lane's `value` if the warp has no such lane.
template <class T>
T shuffle_if_present(T value, u32 source_lane) {
  const bool is_present = source_lane < 32 && get_thread_rank() - get_lane() + source_lane < get_block_size();
  return full_warp::shuffle(value, is_present ? source_lane : get_lane());
}

template <class T>
T shuffle(T value, i64 lane) {
  return has_partial_warp() ? shuffle_if_present(value, lane & 31) : full_warp::shuffle(value, lane);
}

/// `shuffle_up` needs no check in a partial warp, since all lower lanes exist.
using full_warp::shuffle_up;

template <class T>
T shuffle_down(T value, i64 delta) {
  return has_partial_warp() ? shuffle_if_present(value, get_lane() + (delta & 31))
                            : full_warp::shuffle_down(value, delta);
}

template <class T>
T shuffle_xor(T value, i64 lane_mask) {
  return has_partial_warp() ? shuffle_if_present(value, get_lane() ^ (lane_mask & 31))
                            : full_warp::shuffle_xor(value, lane_mask);
}

template <char op, class T>
T combine(T a, T b) {
  if constexpr (op == '<' || op == '>') {
    return op == '<' ? min(a, b) : max(a, b);
  } else if constexpr (op == '&' || op == '|') {
    return T(op == '&' ? a & b : a | b);
  } else {
    return op == '+' ? add(a, b) : multiply(a, b);
  }
}

/// Reduces `value` over `count` threads that are `stride` apart, of which this is number `rank`. All of them get the
/// result.
template <char op, int thread_count, int count, int stride, class T>
T reduce_axis(T value, int thread, int rank) {
  constexpr int lanes = stride == 1 && count % 32 == 0 ? 32 : 1;
  for (int lane_mask = lanes / 2; lane_mask > 0; lane_mask /= 2)
    value = combine<op>(value, full_warp::shuffle_xor(value, lane_mask));
  if constexpr (count > lanes) {
    __shared__ T partials[thread_count / lanes];
    if (rank % lanes == 0) partials[thread / lanes] = value;
    sync_threads();
    const T* group_partials = partials + ((thread - (rank * stride)) / lanes);
    value = group_partials[0];
    for (int i = 1; i < count / lanes; ++i) value = combine<op>(value, group_partials[i * stride]);
    sync_threads();
  }
  return value;
}

/// Reduces `value` in a block of `x` by `y` by `z` threads, along each axis whose bit is set in `axes`.
template <char op, int axes, int x, int y, int z, class T>
T reduce(T value) {
  const int thread = (((threadIdx.z * y) + threadIdx.y) * x) + threadIdx.x;
  if constexpr ((axes & 1) != 0) value = reduce_axis<op, x * y * z, x, 1>(value, thread, threadIdx.x);
  if constexpr ((axes & 2) != 0) value = reduce_axis<op, x * y * z, y, x>(value, thread, threadIdx.y);
  if constexpr ((axes & 4) != 0) value = reduce_axis<op, x * y * z, z, x * y>(value, thread, threadIdx.z);
  return value;
}

inline u32 ballot(bool flag) { return __ballot_sync(full_warp_mask, flag); }
inline bool warp_any(bool flag) { return __any_sync(full_warp_mask, flag) != 0; }
inline bool warp_all(bool flag) { return __all_sync(full_warp_mask, flag) != 0; }

}  // namespace kiln
