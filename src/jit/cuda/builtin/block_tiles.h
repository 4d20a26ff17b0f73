// Cooperative groups that span several warps: tiles of 64 to 512 threads, and clusters of blocks.
#pragma once

#include "clusters.h"
#include "group_algorithms.h"

namespace cooperative_groups {

/// The scratch memory that a GPU before sm_80 needs for large tiles. Here each tile size has its own shared variables.
template <unsigned MaxBlockSize = 1024>
struct block_tile_memory {};

template <unsigned MaxBlockSize>
__device__ thread_block this_thread_block(block_tile_memory<MaxBlockSize>& /*scratch*/) {
  return {};
}

/// Returns the number of warps that have arrived at the barrier of the calling thread's tile of `size` threads.
__KILN_INTRINSIC unsigned* __get_arrival_count(unsigned size) {
  __shared__ unsigned counts[32];
  return &counts[(1024 + thread_block::thread_rank()) / size];
}

template <unsigned Size, class Parent>
  requires(Size > 32)
struct thread_block_tile<Size, Parent> {
  static_assert(Size <= 512 && (Size & (Size - 1)) == 0, "the size of a tile must be a power of two, at most 512");

  /// Partitioning a block is a collective operation, which resets the barriers of every tile size.
  template <class Group>
  __device__ thread_block_tile(const Group& parent, int /*partition*/)
      : rank_(parent.thread_rank() / Size), count_((parent.size() + Size - 1) / Size) {
    if constexpr (__is_same(Group, thread_block)) {
      __syncthreads();
      for (unsigned size = 64; size <= 512 && thread_block::thread_rank() % size == 0; size *= 2)
        *__get_arrival_count(size) = 0;
      __syncthreads();
    }
  }
  template <class Other>
  __device__ thread_block_tile(const thread_block_tile<Size, Other>& other)
      : rank_(other.meta_group_rank()), count_(other.meta_group_size()) {}

  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
  static __device__ unsigned thread_rank() { return thread_block::thread_rank() % Size; }
  __device__ unsigned meta_group_rank() const { return rank_; }
  __device__ unsigned meta_group_size() const { return count_; }

  static __device__ void sync() {
    constexpr unsigned warp_count = Size / 32;
    __syncwarp();
    __threadfence_block();
    unsigned* count = __get_arrival_count(Size);
    const unsigned phase = __shfl_sync(~0U, __kiln_lane() == 0 ? atomicAdd(count, 1U) / warp_count : 0, 0);
    while (atomicAdd(count, 0U) / warp_count == phase) __nanosleep(0);
    __threadfence_block();
    __syncwarp();
  }

  /// Returns the combination of the `value` of lane 0 in the warps [first_warp, last_warp] of the tile.
  template <class T, class Combine>
  static __device__ T __combine_warps(T value, unsigned first_warp, unsigned last_warp, Combine combine) {
    alignas(T) __shared__ char values[32][sizeof(T)];
    const unsigned warp = thread_block::thread_rank() / 32;
    const unsigned base = warp - (thread_rank() / 32);
    if (__kiln_lane() == 0) __builtin_memcpy(values[warp], &value, sizeof(T));
    sync();
    T result = value;
    __builtin_memcpy(&result, values[base + first_warp], sizeof(T));
    for (unsigned other = first_warp + 1; other <= last_warp; ++other) {
      __builtin_memcpy(&value, values[base + other], sizeof(T));
      result = combine(result, value);
    }
    sync();
    return result;
  }

  template <class T>
  static __device__ T shfl(T value, unsigned rank) {
    const unsigned warp = rank % Size / 32;
    return __combine_warps(__kiln_shuffle_value(~0U, value, rank % 32), warp, warp, [](T first, T) { return first; });
  }
  static __device__ int any(int vote) {
    return __combine_warps(__any_sync(~0U, vote), 0, (Size / 32) - 1, bit_or<int>());
  }
  static __device__ int all(int vote) { return any(vote == 0) == 0; }

 private:
  unsigned rank_, count_;
};

template <unsigned Size, class Parent, class T, class Combine>
  requires(Size > 32)
__device__ T reduce(const thread_block_tile<Size, Parent>& tile, T value, Combine combine) {
  return tile.__combine_warps(reduce(tiled_partition<32>(tile), value, combine), 0, (Size / 32) - 1, combine);
}

template <class = void>
struct __cluster_group {
  struct arrival_token {};

  static __device__ arrival_token barrier_arrive() { return __cluster_barrier_arrive(), arrival_token(); }
  static __device__ void barrier_wait(arrival_token /*token*/ = {}) { __cluster_barrier_wait(); }
  static __device__ void sync() { barrier_wait(barrier_arrive()); }
  static __device__ unsigned block_rank() { return __clusterRelativeBlockRank(); }
  static __device__ unsigned num_blocks() { return __clusterSizeInBlocks(); }
  static __device__ unsigned thread_rank() {
    return (block_rank() * thread_block::size()) + thread_block::thread_rank();
  }
  static __device__ unsigned num_threads() { return num_blocks() * thread_block::size(); }
  static __device__ unsigned size() { return num_threads(); }
  static __device__ dim3 block_index() { return __clusterRelativeBlockIdx(); }
  static __device__ dim3 dim_blocks() { return __clusterDim(); }

  template <class T>
  static __device__ T* map_shared_rank(T* pointer, int rank) {
    return static_cast<T*>(__cluster_map_shared_rank(pointer, rank));
  }
};
using cluster_group = __cluster_group<>;

__KILN_INTRINSIC cluster_group this_cluster() { return {}; }

}  // namespace cooperative_groups
