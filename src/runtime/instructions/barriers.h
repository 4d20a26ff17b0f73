// The named barriers of each block, and the barrier of a cluster.
#pragma once

#include "runtime/instructions/warp_call.h"

namespace kiln::runtime {

/// Both kinds of barrier count whole warps, as the hardware does.
class Barriers {
 public:
  Barriers(unsigned block_count, unsigned warp_count)
      : warp_count_(warp_count), named_barriers_(block_count), warps_(std::size_t{block_count} * warp_count) {}

  void arrive_at_named_barrier(const WarpCall& call);
  void poll_named_barrier(const WarpCall& call);
  void arrive_at_cluster_barrier(const WarpCall& call);
  void poll_cluster_barrier(const WarpCall& call);

  /// Return what a warp of the block with `rank` waits for, after its poll has failed.
  [[nodiscard]] std::string describe_named_wait(unsigned rank, unsigned warp) const;
  [[nodiscard]] std::string describe_cluster_wait(unsigned rank, unsigned warp) const;

 private:
  static constexpr unsigned named_barrier_count = 16;

  /// One use of a named barrier, from the first arrival to its completion.
  struct Phase {
    unsigned number;
    unsigned expected_threads;  ///< Zero for all warps that have not finished.
    unsigned arrived_threads = 0, true_count = 0, false_count = 0;
    bool is_complete = false;
    ThreadOrder::Clock clock;
  };

  struct Warp {
    std::shared_ptr<const Phase> phase;  ///< The phase of its latest arrival.
    unsigned cluster_arrival_count = 0;
    std::size_t awaited_warp = 0;  ///< The index in `warps_` of a warp that it waits for at the cluster barrier.
  };

  Warp& get_warp(const WarpCall& call) { return warps_[(call.block.cluster_rank * warp_count_) + call.get_warp()]; }
  void complete_if_ready(const WarpCall& call, unsigned number);

  std::size_t warp_count_;
  std::vector<std::array<std::shared_ptr<Phase>, named_barrier_count>> named_barriers_;
  std::vector<Warp> warps_;
  std::array<ThreadOrder::Clock, 2> cluster_clocks_;  ///< By the parity of the phase: at most two are in progress.
};

}  // namespace kiln::runtime
