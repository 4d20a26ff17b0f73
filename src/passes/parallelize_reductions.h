#pragma once

#include "schedule/context.h"

namespace kiln::passes {

/// Distributes `loop` across `thread_count` threads. It must have step 1, carry no dependence other than `reductions`,
/// and not be nested in a parallel loop.
ir::Block parallelize_reductions(schedule::Context& context, const ir::Stmt& loop,
                                 const std::vector<analysis::Reduction>& reductions, int thread_count);

}  // namespace kiln::passes
