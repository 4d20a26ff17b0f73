// One core of the NPU: it issues the instructions of its blocks, and runs them on its own buffers.
#pragma once

#include <atomic>

#include "targets/npu/program.h"

namespace kiln::npu {

/// The state that all cores of a launch have in common.
struct LaunchState {
  const NpuProgram& program;
  const scratchpad::BufferPlan& plan;
  const Grid& grid;
  Arguments arguments;
  const StreamMutator& stream_mutator;
  runtime::Statistics& statistics;
  std::atomic<std::int64_t> instruction_count;
};

scratchpad::InstructionStream run_core(LaunchState& launch, int core_index, Host& host);

}  // namespace kiln::npu
