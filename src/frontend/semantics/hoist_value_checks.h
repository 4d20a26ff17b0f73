#pragma once

#include "ir/stmt.h"

namespace kiln::frontend {

/// Returns `block` with loop-invariant range checks and unbound-name checks moved out of their loops.
ir::Block hoist_value_checks(const ir::Block& block);

}  // namespace kiln::frontend
