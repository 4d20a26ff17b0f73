#pragma once

#include "ir/effects.h"

namespace kiln::ir {

/// Adds `mask` to the loads in the scalar `value`. Where `mask` is false, the result accesses no memory and is
/// unspecified. If `dependency_filter` is set, loads that read none of its storage ids are left unchanged.
Expr mask_loads(const Expr& value, const Expr& mask, const StorageSet* dependency_filter = nullptr);

/// Returns the result of `load` if its element holds `element_value`.
Expr apply_load_mask(const Load& load, const Expr& element_value);
/// Returns the value of the element after `store` if it held `old_value` before.
Expr apply_store_mask(const Store& store, const Expr& old_value);

}  // namespace kiln::ir
