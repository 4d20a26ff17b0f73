// Instruments a tile or loop kernel with events that report its iterations and accesses to the checker.
#pragma once

#include "ir/function.h"

namespace kiln::cpu {

/// Returns whether `stmt` is a loop whose iterations the user has declared independent.
bool is_declared_independent(const ir::Stmt& stmt);

/// Reports each block of the grid and each iteration of such a loop. Expects the loops to be as the user wrote them.
ir::Block instrument_iterations(const ir::Function& function, int grid_rank);

/// Reports each access to a written argument. Expects tiles to be lowered, and bounds checks to be explicit.
ir::Block instrument_accesses(const ir::Function& function);

}  // namespace kiln::cpu
