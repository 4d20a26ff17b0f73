// Runs a stream in a random order that only its flags constrain, and reports the hazards that the flags do not prevent.
#pragma once

#include <functional>
#include <random>

#include "targets/scratchpad/shadow.h"

namespace kiln::scratchpad {

class PipeSimulator {
 public:
  /// Returns the name and source location of the step at `step_index`.
  using StepDescriber = std::function<InstructionSite(std::uint32_t step_index)>;

  /// `stream` may grow between runs. Each simulator uses a different random seed.
  PipeSimulator(const Machine& machine, const InstructionStream& stream, StepDescriber describe_step);

  /// Calls `execute` for each step that has not run yet. Throws KernelError on deadlock.
  void run_pending_steps(const std::function<void(std::uint32_t step_index)>& execute);
  /// Records an `access` by a started step. Throws KernelError unless the step is ordered after all conflicting steps.
  void check_access(std::uint32_t step_index, const MemoryAccess& access);
  /// Throws KernelError unless the step at `step_index` is ordered after all other steps.
  void check_is_last(std::uint32_t step_index) const;

 private:
  /// Returns the pipe that the next step of `pipe` is waiting for, or -1 if that step is ready.
  [[nodiscard]] int find_blocking_pipe(int pipe) const;
  [[nodiscard]] bool has_run(std::uint32_t step_index) const { return clocks_[step_index] != VectorClock{}; }
  std::uint32_t start_next_step(int pipe);
  void check_ordered_after(std::uint32_t step_index, const VectorClock& predecessors,
                           const std::function<std::string()>& action) const;

  const Machine& machine_;
  const InstructionStream& stream_;
  StepDescriber describe_step_;
  std::minstd_rand random_;
  ShadowMemory shadow_;
  std::vector<VectorClock> clocks_;  ///< The vector clock of each step; all zeros until the step has run.
  VectorClock completed_counts_{};
  VectorClock issued_after_{};  ///< For each pipe, the number of issuer steps that precede its next step.
  std::array<VectorClock, max_pipes> consumed_flag_counts_{};
};

}  // namespace kiln::scratchpad
