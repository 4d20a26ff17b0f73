// Executes the instructions of runtime/instruction.h for the blocks of one cluster, which all run on one core.
#pragma once

#include "runtime/instructions/barriers.h"
#include "runtime/instructions/copies.h"
#include "runtime/instructions/warpgroups.h"

namespace kiln::runtime {

class ClusterState {
 public:
  /// `seed` determines the order in which asynchronous copies complete.
  ClusterState(unsigned block_count, unsigned warp_count, std::int64_t seed)
      : warp_count_(warp_count),
        barriers_(block_count, warp_count),
        warpgroups_(block_count, warp_count),
        mbarriers_(warpgroups_.count_agents() + 1, seed),
        awaited_mbarriers_(std::size_t{block_count} * warp_count) {}

  void execute(const WarpCall& call);
  [[nodiscard]] const Copies& copies() const { return copies_; }

  /// Returns what `warp` of `block` waits for at an instruction with `opcode`. `memory_map` names its mbarrier.
  [[nodiscard]] std::string describe_wait(Opcode opcode, const abi::Block& block, unsigned warp,
                                          const MemoryMap& memory_map) const;

 private:
  std::size_t warp_count_;
  Barriers barriers_;
  Warpgroups warpgroups_;
  Mbarriers mbarriers_;
  Copies copies_{mbarriers_};
  std::vector<abi::Word> awaited_mbarriers_;  ///< For each warp, the address of its latest failed poll.
};

}  // namespace kiln::runtime
