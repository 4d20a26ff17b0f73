// Counts the memory sectors, bank conflicts and divergent branches that each warp instruction would cause on a GPU.
#pragma once

#include "runtime/statistics.h"
#include "runtime/thread_code.h"

namespace kiln::runtime {

class Traffic {
 public:
  /// Records one instruction, in which each of `lanes` accesses `bytes` bytes.
  void record_access(bool is_store, int bytes, Origin::Kind memory_kind, const abi::Word* addresses,
                     std::uint32_t lanes);
  void record_branch(const abi::Word* conditions, std::uint64_t lanes);
  void add_to(Statistics& statistics) const;

 private:
  struct GlobalTraffic {
    std::int64_t requested_bytes = 0, sector_count = 0;
  };

  GlobalTraffic loads_, stores_;
  std::int64_t shared_wavefronts_ = 0, bank_conflicts_ = 0, divergent_branches_ = 0;
};

}  // namespace kiln::runtime
