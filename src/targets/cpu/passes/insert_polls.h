#pragma once

#include "ir/function.h"

namespace kiln::cpu {

/// Inserts polls for cancellation. Unless `has_huge_array` is set, one traversal of an array axis is assumed to be
/// short.
ir::Block insert_polls(const ir::Function& function, bool has_huge_array);

}  // namespace kiln::cpu
