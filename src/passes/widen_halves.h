#pragma once

#include "ir/function.h"

namespace kiln::passes {

ir::Block widen_halves(const ir::Function& function);

}  // namespace kiln::passes
