// `wgmma`, which the four warps of a warpgroup execute together.
#pragma once

#include <deque>

#include "runtime/instructions/warp_call.h"

namespace kiln::runtime {

/// Each warp computes its 16 rows when it issues the instruction. A wait covers the reads of all four warps, so it
/// blocks until they have all committed the groups that it waits for.
class Warpgroups {
 public:
  static constexpr unsigned warps_per_group = 4;

  Warpgroups(unsigned block_count, unsigned warp_count)
      : groups_per_block_((warp_count + warps_per_group - 1) / warps_per_group),
        warpgroups_(std::size_t{block_count} * groups_per_block_) {}

  /// The checker's agents from 1 to this count are the warpgroups.
  [[nodiscard]] ThreadOrder::Agent count_agents() const { return warpgroups_.size(); }

  void fence(const WarpCall& call) { get_warp(call).is_fenced = true; }
  void multiply(const WarpCall& call);
  void commit(const WarpCall& call) { ++get_warp(call).committed_count; }
  void poll(const WarpCall& call);
  void check_accumulator_use(const WarpCall& call);

 private:
  struct Warp {
    unsigned committed_count = 0, completed_count = 0;
    bool is_fenced = false;  ///< Whether `wgmma.fence` follows its last wait.
    int last_probe = 0;
  };

  /// A group that the checker tracks.
  struct Group {
    PendingAccesses accesses;
    ThreadOrder::Clock completion_clock;
  };

  struct Warpgroup {
    std::array<Warp, warps_per_group> warps;
    std::deque<Group> groups;  ///< Those that some warp has not waited for.
    unsigned dropped_count = 0;

    /// Returns the group with the 0-based `index`.
    Group& get_group(unsigned index);
  };

  [[nodiscard]] unsigned get_index(const WarpCall& call) const {
    return (call.block.cluster_rank * groups_per_block_) + (call.get_warp() / warps_per_group);
  }
  Warp& get_warp(const WarpCall& call) { return warpgroups_[get_index(call)].warps[call.get_warp() % warps_per_group]; }
  void complete_groups(const WarpCall& call, unsigned count);

  unsigned groups_per_block_;
  std::vector<Warpgroup> warpgroups_;
};

}  // namespace kiln::runtime
