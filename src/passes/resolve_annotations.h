#pragma once

#include "ir/function.h"
#include "schedule/context.h"

namespace kiln::passes {

/// Resolves loop annotations. A reduction is distributed across at most `thread_count` threads.
ir::Block resolve_annotations(const ir::Function& function, int thread_count);

/// Returns the reductions of the bound `loop`, or nullopt if its binding is illegal for these arguments.
std::optional<std::vector<analysis::Reduction>> find_parallel_reductions(const schedule::Context& context,
                                                                         const ir::Stmt& loop);

/// Returns whether `loop` can run as independent. `independent=True` covers memory, not variables, jumps or printing.
bool can_run_independently(const ir::For& loop);

}  // namespace kiln::passes
