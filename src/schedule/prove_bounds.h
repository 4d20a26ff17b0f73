#pragma once

#include "ir/function.h"

namespace kiln::schedule {

/// Annotates the indices that are provably in bounds.
ir::Block prove_bounds(const ir::Function& function);

/// Like `prove_bounds`, but also proves indices in loops from conditions on the arguments, which become preconditions.
ir::Function assume_bounds(ir::Function function);

}  // namespace kiln::schedule
