// The barrier for all threads of a cooperative launch that have not returned.
//
// Its state is one word of the launch's workspace, which starts at zero. It counts the threads that have arrived and
// those that have returned. The update that makes their sum equal the grid's thread count clears the arrivals and flips
// the generation bit, on which the blocks spin. A failing thread is in neither count, and sets a bit that stops them.
#pragma once

#include "prelude/threads.h"

namespace kiln {

#ifdef __KILN__

// On the CPU, the scheduler tracks which threads have returned, and an error ends the launch directly.

template <class Cleanup = NoCleanup>
void sync_grid(u64* /*barrier*/ = nullptr, Cleanup /*clean_up*/ = {}) {
  __kiln_sync_grid();
}

inline void abort_grid(u64* /*barrier*/) {}

struct GridMember {
  u64* barrier;
};

#else

/// The arrival count occupies the bits below this one, and the return count starts at it.
inline constexpr u64 grid_return_unit = u64{1} << 31;
inline constexpr u64 grid_generation_bit = u64{1} << 62;
inline constexpr u64 grid_failure_bit = u64{1} << 63;

/// Adds `increment` to the barrier's state, releases the barrier if it is complete, and returns the previous state.
inline u64 add_to_grid_barrier(u64* barrier, u64 increment) {
  auto* const word = reinterpret_cast<unsigned long long*>(barrier);
  __threadfence();
  const u64 previous_state = atomicAdd(word, increment);
  const u64 arrived_count = (previous_state + increment) % grid_return_unit;
  const u64 returned_count = (previous_state + increment) / grid_return_unit % grid_return_unit;
  if (arrived_count + returned_count == u64{gridDim.x} * gridDim.y * gridDim.z * get_block_size()) {
    __threadfence();
    atomicXor(word, grid_generation_bit | arrived_count);
  }
  return previous_state;
}

inline void abort_grid(u64* barrier) { atomicOr(reinterpret_cast<unsigned long long*>(barrier), grid_failure_bit); }

/// Returns false if a thread has failed instead of arriving.
inline bool wait_for_grid(u64* barrier, u64 generation) {
  for (u32 spin_count = 1;; ++spin_count) {
    const u64 state = *static_cast<volatile u64*>(barrier);
    if ((state & grid_generation_bit) != generation) return true;
    if ((state & grid_failure_bit) != 0) return false;
    // A linked function that fails does not know the barrier's address.
    if (KILN_IS_LINKED && spin_count % 4096 == 0 && has_error()) return false;
  }
}

template <class Cleanup = NoCleanup>
void sync_grid(u64* barrier, Cleanup clean_up = {}) {
  __shared__ volatile u32 leader;
  __shared__ volatile bool is_released;
  // Any thread may have returned, so the last one to write `leader` acts for the block.
  leader = get_thread_rank();
  const u32 thread_count = __syncthreads_count(1);
  if (leader == get_thread_rank()) {
    is_released = wait_for_grid(barrier, add_to_grid_barrier(barrier, thread_count) & grid_generation_bit);
    __threadfence();
  }
  __syncthreads();
  if (is_released) return;
  clean_up();
  exit_thread();
}

/// Scope guard that counts its thread as returned when it is destroyed.
struct GridMember {
  u64* barrier;

  ~GridMember() {
    // The lanes that return together share one atomic, which follows all of their writes.
    const u32 lanes = __activemask();
    __syncwarp(lanes);
    if (get_thread_rank() % 32 == __ffs(lanes) - 1) add_to_grid_barrier(barrier, __popc(lanes) * grid_return_unit);
  }
};

#endif

}  // namespace kiln
