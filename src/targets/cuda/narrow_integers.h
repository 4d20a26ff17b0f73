#pragma once

#include "ir/function.h"

namespace kiln::cuda {

/// Returns the body of `function` with narrower index arithmetic. `prefers_32_bits` is for a GPU's 32-bit registers.
ir::Block narrow_integers(const ir::Function& function, bool prefers_32_bits);

}  // namespace kiln::cuda
