// A kernel that has been lowered for VTA, and the instruction stream that is assembled from it for one launch.
#pragma once

#include "runtime/signature.h"
#include "targets/scratchpad/buffer_plan.h"
#include "targets/scratchpad/stream.h"
#include "targets/vta/nests.h"

namespace kiln::vta {

struct VtaProgram {
  VtaProgram(const ir::Function& kernel, const runtime::Variant& variant);
  VtaProgram(const VtaProgram&) = delete;
  VtaProgram& operator=(const VtaProgram&) = delete;
  ~VtaProgram() = default;

  ir::Function function;
  ir::Effects effects;
  NestMap nests;
  std::unordered_map<const OperationNest*, std::uint32_t> site_indices;
  std::vector<scratchpad::InstructionSite> sites;  ///< The first is for the FINISH instruction.
  std::optional<scratchpad::BufferPlanner> planner;
};

struct Assembly {
  std::string instructions, dram;
  std::vector<std::uint32_t> instruction_sites;  ///< The site index of each instruction.
  std::vector<std::int64_t> addresses;           ///< The DRAM address of each array argument.

  /// Copies the arrays that `program` writes from `dram` back to `arguments`.
  void copy_results(const VtaProgram& program, Arguments arguments);
};

/// Assembles one launch. DRAM holds the arrays in order, each row-major and aligned to 256 bytes, followed by the
/// intermediates and the micro-ops.
Assembly assemble_launch(const VtaProgram& program, const Grid& grid, Arguments arguments, Host& host);

}  // namespace kiln::vta
