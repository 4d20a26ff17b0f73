// Shadow memory that records which instructions last wrote and read each address range.
#pragma once

#include <map>

#include "targets/scratchpad/stream.h"

namespace kiln::scratchpad {

class ShadowMemory {
 public:
  /// Records `access` by the 1-based `instruction_number` of `pipe`, and joins conflicting instructions into
  /// `conflicts`.
  void record_access(const MemoryAccess& access, int pipe, std::uint32_t instruction_number, VectorClock& conflicts);

 private:
  struct Interval {
    std::int64_t end;
    VectorClock last_write, last_reads;
  };
  using IntervalMap = std::map<std::int64_t, Interval>;

  /// Splits the interval that contains `address`, and returns the first interval at or after `address`.
  static IntervalMap::iterator split_at(IntervalMap& intervals, std::int64_t address);

  std::vector<IntervalMap> memories_;
};

}  // namespace kiln::scratchpad
