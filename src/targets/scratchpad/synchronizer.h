// Builds a stream with the fewest flags that its dependences need.
#pragma once

#include <span>

#include "targets/scratchpad/shadow.h"

namespace kiln::scratchpad {

/// Inserts flags. One is set immediately after the instruction that is depended on, unless other flags imply that
/// order.
class Synchronizer {
 public:
  explicit Synchronizer(const Machine& machine) : machine_(machine) {}

  /// Appends `step` and returns its index. If two pipes have no direct flags, an empty step on the relay pipe is added
  /// first. An issuer step that waits for nothing is merged into an immediately preceding issuer step.
  std::uint32_t add_step(const Step& step, std::span<const MemoryAccess> accesses);
  /// Appends `step`, ordered after all other steps, and returns its index.
  std::uint32_t add_final_step(const Step& step);

  InstructionStream stream;

 private:
  [[nodiscard]] VectorClock get_start_clock(int pipe) const;
  [[nodiscard]] const VectorClock& get_clock(int pipe, std::uint32_t instruction_number) const {
    return clocks_[stream.queues[pipe][instruction_number - 1]];
  }
  std::uint32_t add_step_after(Step step, VectorClock required_clock);

  const Machine& machine_;
  ShadowMemory shadow_;
  std::vector<VectorClock> clocks_;  ///< For each step, the steps that are guaranteed to complete no later.
  std::array<std::array<std::vector<std::uint32_t>, max_pipes>, max_pipes>
      flag_consumers_;  ///< Parallel to `stream.flags`.
};

}  // namespace kiln::scratchpad
