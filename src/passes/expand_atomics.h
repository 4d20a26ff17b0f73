#pragma once

#include "ir/function.h"

namespace kiln::passes {

/// Lowers atomics to intrinsics. `has_wide_atomics` states that the prelude has atomic add, max and min for exactly the
/// dtypes of 32 bits or more.
ir::Block expand_atomics(const ir::Function& function, bool has_wide_atomics);

}  // namespace kiln::passes
