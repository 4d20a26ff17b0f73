#pragma once

#include "ir/function.h"

namespace kiln::passes {

ir::Block promote_accumulators(const ir::Function& function);

}  // namespace kiln::passes
