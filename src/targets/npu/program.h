// A kernel that has been lowered for an NPU.
#pragma once

#include "targets/npu/routine.h"
#include "targets/npu/select_instructions.h"
#include "targets/scratchpad/buffer_plan.h"
#include "targets/scratchpad/stream.h"

namespace kiln::npu {

struct NpuProgram {
  struct Instruction {
    int pipe;
    std::uint32_t site_index;
    std::unique_ptr<Routine> routine;  ///< Null for DMA.
  };

  /// Lowers `kernel` for `target`, which must outlive the program. The routines are not compiled yet.
  NpuProgram(const ir::Function& kernel, const runtime::Variant& variant, const scratchpad::Machine& target);

  const scratchpad::Machine& machine;
  ir::Function function;
  std::unordered_map<const ir::StmtNode*, Instruction> instructions;
  std::vector<scratchpad::InstructionSite> sites;  ///< The first is for the issuer's scalar accesses.
  std::optional<scratchpad::BufferPlanner> planner;
};

/// A test hook that modifies a stream before it runs, to check that the resulting errors are detected.
using StreamMutator = std::function<void(scratchpad::InstructionStream&)>;

/// Compiles the routines of `program`, and returns an executable that simulates each core and collects statistics.
std::unique_ptr<Executable> make_executable(std::unique_ptr<NpuProgram> program,
                                            StreamMutator stream_mutator = nullptr);

}  // namespace kiln::npu
