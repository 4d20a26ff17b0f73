// Detects and reports a launch whose threads all wait for each other.
#pragma once

#include <chrono>

#include "runtime/instructions/cluster_state.h"

namespace kiln::runtime {

/// Counts the rounds in which every waiting gang was resumed, and none made progress.
class StallTimer {
 public:
  /// The time for which the host or another launch may still write the global memory that threads poll.
  static constexpr std::chrono::seconds global_memory_timeout{5};

  explicit StallTimer(bool polls_global_memory) : polls_global_memory_(polls_global_memory) {}

  /// Records one round, and returns whether the threads are deadlocked.
  bool record_round(bool has_progressed);
  [[nodiscard]] bool is_stalled() const { return idle_round_count_ >= max_idle_rounds; }
  /// Restarts the timeout, because another core still runs a block that may write global memory.
  void extend_timeout() { stall_start_ = std::chrono::steady_clock::now(); }

 private:
  /// A gang may signal another without leaving a spin loop, on its way to the loop or by an atomic exchange in it.
  static constexpr int max_idle_rounds = 16;

  bool polls_global_memory_;
  int idle_round_count_ = 0;
  std::chrono::steady_clock::time_point stall_start_;
};

/// Builds the error that says who waits for what.
class DeadlockReport {
 public:
  DeadlockReport(const ThreadCode& code, const Grid& grid, const NativeArguments& arguments)
      : code_(code), grid_(grid), memory_map_(code, grid, arguments) {}

  /// Adds the waiting threads of `block`. `cluster` is null if the kernel has no PTX instruction that needs it.
  void add_block(const abi::Block& block, const ClusterState* cluster);
  [[noreturn]] void throw_error() { throw KernelError(std::move(error_)); }

 private:
  static constexpr std::size_t max_notes = 16;

  const ThreadCode& code_;
  const Grid& grid_;
  MemoryMap memory_map_;
  Diagnostic error_;
};

}  // namespace kiln::runtime
