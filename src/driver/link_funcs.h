// Linking of kernel-language functions.
#pragma once

#include "kiln/kernel.h"
#include "targets/linkage.h"

namespace kiln {

/// Adds a unit to `linkage` for each of `funcs` that another input declares. Returns `funcs` linked to all the units.
std::vector<Func> link_funcs(const std::vector<Func>& funcs, const std::shared_ptr<Linkage>& linkage);

}  // namespace kiln
