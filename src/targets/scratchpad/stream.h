// The instruction stream of one core, reduced to ordering and timing information.
#pragma once

#include <array>

#include "support/diagnostic.h"
#include "targets/scratchpad/machine.h"

namespace kiln::scratchpad {

/// A vector clock: for each pipe, a count of its instructions.
using VectorClock = std::array<std::uint32_t, max_pipes>;

inline void join_clocks(VectorClock& clock, const VectorClock& other) {
  for (int pipe = 0; pipe < max_pipes; ++pipe) clock[pipe] = std::max(clock[pipe], other[pipe]);
}

/// The source of an instruction.
struct InstructionSite {
  std::string name;
  SourceLoc loc;
};

struct Step {
  std::uint8_t pipe = issue_pipe;
  std::uint8_t wait_mask = 0;  ///< A bit for each pipe whose flag it consumes before starting.
  std::uint32_t site_index = 0;
  float cycles = 0;
  float issue_cycles = 0;  ///< The cycles that the issuer spends before issuing it.
  float global_bytes = 0;

  [[nodiscard]] bool is_waiting_for(int other_pipe) const { return (wait_mask >> other_pipe & 1) != 0; }
};

/// The steps of one core in issue order, and the flags between its pipes.
///
/// For example, a load followed by a dependent store is two steps: `flags[load_pipe][store_pipe]` holds the index of
/// the load, and the store's `wait_mask` has the bit of `load_pipe`. Flags carry no data: the n-th flag that one pipe
/// waits for is the n-th that the other pipe sets for it. Each queue lists indices into `steps` in ascending order.
struct InstructionStream {
  std::vector<Step> steps;
  /// The indices of the steps of each pipe.
  std::array<std::vector<std::uint32_t>, max_pipes> queues;
  /// `flags[from][to]` lists the steps of pipe `from` that set a flag for pipe `to` on completion.
  std::array<std::array<std::vector<std::uint32_t>, max_pipes>, max_pipes> flags;

  std::uint32_t append_step(const Step& step) {
    queues[step.pipe].push_back(steps.size());
    steps.push_back(step);
    return steps.size() - 1;
  }
};

/// A byte range that an instruction reads or writes.
struct MemoryAccess {
  int memory_index;
  std::int64_t begin, end;
  bool is_write;
};

}  // namespace kiln::scratchpad
