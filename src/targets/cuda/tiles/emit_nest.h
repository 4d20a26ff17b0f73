#pragma once

#include "targets/cuda/tiles/plan.h"

namespace kiln::cuda {

/// What every thread of the team runs for a nest: loops of `Part::Team`, and the buffers that pass between them.
ir::Block emit_nest(const Plan& plan, const Nest& nest);

/// A statement that all the team runs, as `thread` for each.
ir::Stmt by_team(const ir::Var& thread, int size, const ir::Block& body, const SourceLoc& loc);
ir::Stmt unrolled(const ir::Var& own, std::int64_t count, ir::Block body);

}  // namespace kiln::cuda
