// The state of a thread kernel's launch, which its scheduler and the services that the kernel calls share. Compiled
// code cannot unwind, so a service that ends the launch exits with `longjmp`.
#pragma once

#include <atomic>
#include <csetjmp>

#include "runtime/instructions/cluster_state.h"
#include "support/number.h"

namespace kiln::runtime {

/// The byte offsets of the regions in a block's memory, and its total size. The memory is aligned like shared
/// addresses.
struct BlockLayout {
  static constexpr std::int64_t alignment = abi::first_shared_address;

  std::int64_t shared_offset, frames_offset, frames_end, bytes;

  BlockLayout(const ThreadCode& code, const Grid& grid, std::int64_t cluster_size) {
    const std::int64_t frame_count = code.count_frames(compute_volume(*grid.threads));
    shared_offset = round_up((frame_count * std::int64_t{sizeof(unsigned)}) + abi::padding_bytes, alignment);
    frames_offset = shared_offset + round_up(code.dynamic_shared_start + grid.shared_bytes, 128) + abi::padding_bytes;
    frames_end = frames_offset + (frame_count * code.frame_bytes);
    bytes = round_up(frames_end + abi::padding_bytes, alignment);
    if (cluster_size == 1) return;
    if (bytes > abi::block_window_bytes)
      throw_error<LaunchError>({}, "launch-limit",
                               "a block of a cluster may have {} bytes of shared and local memory, but it needs {}",
                               abi::block_window_bytes, bytes);
    bytes = abi::block_window_bytes;
  }
};

/// A launch is a grid of clusters. A kernel without clusters has one block in each.
struct ThreadLaunch {
  const ThreadCode& code;
  const Grid& grid;
  const NativeArguments& arguments;
  Host& host;
  Extents cluster;
  std::int64_t cluster_size = compute_volume(cluster);
  Extents cluster_counts{grid.blocks[0] / cluster[0], grid.blocks[1] / cluster[1], grid.blocks[2] / cluster[2]};
  BlockLayout layout{code, grid, cluster_size};
  std::unique_ptr<ThreadChecker> checker;

  // If clusters wait for each other, all are resident, and each round resumes those that wait for `resume_reason`.
  char* resident_memory = nullptr;
  std::vector<unsigned> wait_reasons;  ///< One `abi::Wait` per block, cluster by cluster.
  std::vector<std::unique_ptr<ClusterState>> cluster_states;
  unsigned resume_reason = abi::NotStarted;
  std::atomic<bool> has_progressed;

  std::atomic<int> active_worker_count;  ///< The workers that are not stalled, if the kernel polls global memory.
  std::atomic<bool> has_failed;
  std::exception_ptr error;
};

/// The cluster that a worker is running.
struct RunningCluster {
  abi::Word id;      ///< The linear form of `position`.
  Extents position;  ///< Its coordinates in the grid of clusters.
  char* memory;
  unsigned* wait_reasons;
  std::unique_ptr<ClusterState>* state;
};

struct RunningBlock : abi::Block {
  ThreadLaunch* launch;
  abi::Worker* worker;
  RunningCluster running_cluster;
  std::jmp_buf exit_point;
};

inline thread_local RunningBlock* current_block = nullptr;

/// Runs `action`, and exits the kernel with `longjmp` if it throws or another thread has failed.
template <class Action>
void run_or_exit_kernel(const Action& action) {
  ThreadLaunch& launch = *current_block->launch;
  try {
    action(launch);
  } catch (...) {
    if (!launch.has_failed.exchange(true)) launch.error = std::current_exception();
  }
  if (launch.has_failed.load(std::memory_order_relaxed)) std::longjmp(current_block->exit_point, 1);
}

}  // namespace kiln::runtime
