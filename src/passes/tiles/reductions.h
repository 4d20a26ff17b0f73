// Lowers the operations that combine elements along an axis. Each function takes a node with an element-wise operand
// and returns the region that holds the result.
#pragma once

#include "passes/tiles/loop_nest_builder.h"

namespace kiln::passes {

/// Returns the variable name for the result of a reduction with `combiner`.
std::string get_result_name(const ir::Combiner& combiner);

ir::Region lower_operation(LoopNestBuilder& builder, const ir::Reduce& node);
ir::Region lower_operation(LoopNestBuilder& builder, const ir::Scan& node);
ir::Region lower_operation(LoopNestBuilder& builder, const ir::Argsort& node);

}  // namespace kiln::passes
