#pragma once

#include <unordered_map>

#include "ir/function.h"
#include "targets/scratchpad/machine.h"

namespace kiln::npu {

/// The instruction that a statement of the lowered program maps to.
struct SelectedInstruction {
  int pipe;
  std::string name;
  bool is_dma = false;  ///< If set, it is a `CopyOut` of a `CopyIn`, and one side is a whole on-chip buffer.
};
using Selection = std::unordered_map<const ir::StmtNode*, SelectedInstruction>;

/// Replaces tile variables by buffers and assigns each local a scope. Records each tile statement in `selection`.
ir::Block select_instructions(const ir::Function& function, const scratchpad::Machine& machine, Selection& selection);

}  // namespace kiln::npu
