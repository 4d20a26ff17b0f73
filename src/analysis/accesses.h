#pragma once

#include <functional>

#include "ir/stmt.h"

namespace kiln::analysis {

/// Calls `visit(access, is_write)` for each access in `stmt`, including its nested statements.
void for_each_access(const ir::Stmt& stmt, const std::function<void(const ir::Access&, bool)>& visit);
void for_each_access(const ir::Block& block, const std::function<void(const ir::Access&, bool)>& visit);

/// Returns whether `block` has an access that the kernel's source indexes by element. Bounds checks must be explicit.
bool has_user_indexed_access(const ir::Block& block);

}  // namespace kiln::analysis
