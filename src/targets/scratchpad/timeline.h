// Models the start and end time of each instruction of a launch.
#pragma once

#include <span>

#include "runtime/trace.h"
#include "targets/scratchpad/stream.h"

namespace kiln::scratchpad {

struct Timeline {
  runtime::Trace::Launch trace;
  std::array<double, max_pipes> busy_cycles{};  ///< For each pipe, the maximum over all cores.
};

/// Returns the timeline of `streams`, which has one stream for each core. No stream may deadlock.
Timeline compute_timeline(const Machine& machine, std::span<const InstructionStream> streams,
                          std::span<const InstructionSite> sites);

}  // namespace kiln::scratchpad
