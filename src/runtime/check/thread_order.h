// The happens-before relation that barriers, fences, atomics and asynchronous operations establish between the threads
// of a kernel.
#pragma once

#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "runtime/check/shadow_memory.h"
#include "runtime/thread_abi.h"

namespace kiln::runtime {

/// Blocks run one at a time, and a logical clock advances at each synchronization. Within a cluster, each thread has a
/// vector clock over *agents*: the cluster's threads, followed by its mbarriers and warpgroups. An asynchronous access
/// is ordered before nothing while it is in flight. On completion it becomes an access of the agent that signals it:
///
///   thread 0 starts a bulk copy to `tile`   =>   the record is {in flight}
///   the copy completes on mbarrier `full`   =>   the record is {agent of `full`, now}
///   thread 5 waits for `full`               =>   it acquires that agent's time, and may read `tile`
class ThreadOrder final : public Ordering {
 public:
  using Time = std::uint64_t;

  /// The number of an mbarrier or a warpgroup in its cluster, from 1, or one of the following two values.
  using Agent = std::uint32_t;
  static constexpr Agent issuing_thread = 0;
  static constexpr Agent in_flight = (1 << 20) - 1;

  /// A vector clock. Missing elements are zero.
  struct Clock {
    std::vector<Time> visible;  ///< The time before which an agent's accesses happen before.
    std::vector<Time> fenced;   ///< The time before which its writes are also visible to the asynchronous proxy.

    void join(const Clock& other);
  };

  struct BlockClocks {
    Time barrier_time = 0, acquire_time = 0;
    bool has_fenced = false;
    /// Empty until a thread needs a clock. Threads that synchronized together share one, and null is all zeros.
    std::vector<std::shared_ptr<const Clock>> threads;
  };

  /// Threads `first_thread + i` of the current block, for each bit `i` of `mask`.
  struct Lanes {
    unsigned first_thread;
    std::uint32_t mask;
  };

  explicit ThreadOrder(std::int64_t thread_count) : thread_count_(thread_count) {}

  static std::int64_t get_block(const AccessRecord& record) {
    return static_cast<std::int64_t>(record.thread_id >> 30);
  }
  static Agent get_agent(const AccessRecord& record) { return record.thread_id >> 10 & in_flight; }
  static unsigned get_thread(const AccessRecord& record) { return record.thread_id % 1024; }

  /// `cluster_blocks` has the linear index of each block of the cluster, in the order of their ranks.
  void enter_block(std::span<const std::int64_t> cluster_blocks, unsigned rank, BlockClocks& clocks) {
    std::tie(cluster_blocks_, rank_, block_, block_clocks_) =
        std::tuple(cluster_blocks, rank, cluster_blocks[rank], &clocks);
  }
  /// Makes `thread` the current thread for `happens_before`, and returns the record of its access at `site`. A nonzero
  /// `operation` from `begin_operation` makes the access asynchronous.
  AccessRecord begin_access(unsigned thread, int site, Time operation);
  [[nodiscard]] bool happens_before(const AccessRecord& earlier_access) const override;
  /// Returns whether a proxy fence is ordered between `earlier_write` and the current thread.
  [[nodiscard]] bool is_proxy_fenced(const AccessRecord& earlier_write) const;

  /// Returns a new identifier for asynchronous accesses that complete together.
  Time begin_operation() { return ++time_; }
  /// Attributes `record` to `agent` if it is in flight as part of `operation`.
  void complete_access(AccessRecord& record, Time operation, Agent agent) const;

  void sync_grid() { grid_barrier_time_ = ++time_; }
  void sync_block();
  void sync_warp(Lanes lanes);
  /// Adds all that happens before `lanes` to `clock`.
  void release(Lanes lanes, Clock& clock);
  /// Adds the accesses that `agent` has completed to `clock`.
  void release(Agent agent, Clock& clock);
  void acquire(Lanes lanes, const Clock& clock);
  void record_proxy_fence(Lanes lanes);

  // A fence followed by an atomic write releases a block's earlier accesses. Any later atomic read acquires them.
  void record_fence() { block_clocks_->has_fenced = true; }
  [[nodiscard]] bool has_fenced() const { return block_clocks_->has_fenced; }
  void record_atomic_write();
  void record_atomic_read() { block_clocks_->acquire_time = ++time_; }

 private:
  [[nodiscard]] bool is_covered(const AccessRecord& record, std::vector<Time> Clock::* times) const;
  /// Raises `times` to cover the accesses of `lanes`, and those of the block before its last barrier.
  void add_own_accesses(Lanes lanes, std::vector<Time>& times);
  /// Replaces the clock of each of `lanes` with a copy that `update` has changed.
  void update_clocks(Lanes lanes, const std::function<void(Clock&)>& update);

  std::int64_t thread_count_;
  Time time_ = 1, grid_barrier_time_ = 0;
  std::span<const std::int64_t> cluster_blocks_;
  std::int64_t block_ = 0;
  unsigned rank_ = 0, thread_ = 0;
  BlockClocks* block_clocks_ = nullptr;
  std::unordered_map<std::int64_t, std::vector<Time>> release_times_;
};

}  // namespace kiln::runtime
