#pragma once

#include "ir/function.h"

namespace kiln::passes {

ir::Block simplify(const ir::Function& function);

}  // namespace kiln::passes
