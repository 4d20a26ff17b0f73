// Resolves the loop and tensor names in a schedule. Each function throws a ScheduleError that lists the candidates
// unless exactly one matches.
#pragma once

#include "ir/function.h"
#include "kiln/schedule.h"
#include "schedule/context.h"

namespace kiln::schedule {

ir::Var find_loop(const ir::Function& function, const LoopRef& loop);
ir::Buffer find_tensor(const ir::Function& function, const TensorRef& tensor);
/// Returns the index, in the body of `loop`, of the statement that is or contains the loop or label `target`.
std::size_t find_in_body(const ir::Function& function, const ir::Stmt& loop, const LoopRef& target);

/// Parses `text` as a kernel-language expression over the tensors and variables that are visible at the start of the
/// body of the loop `stmt`.
ir::Expr parse_key(const Context& context, const ir::Stmt& stmt, const std::string& text);

}  // namespace kiln::schedule
