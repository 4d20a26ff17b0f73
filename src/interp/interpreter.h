// The reference interpreter. It is slow and bounds-checked, and shares no logic with passes or code generation.
#pragma once

#include "ir/function.h"
#include "kiln/launch.h"

namespace kiln::interp {

/// Runs the blocks of `grid` sequentially. `arguments` has one entry per parameter and is already validated.
void interpret_function(const ir::Function& function, Grid grid, Arguments arguments, Host& host);

}  // namespace kiln::interp
