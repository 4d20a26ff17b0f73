#pragma once

#include "ir/function.h"

namespace kiln::passes {

ir::Block check_bounds(const ir::Function& function);

}  // namespace kiln::passes
