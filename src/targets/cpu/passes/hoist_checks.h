#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Block hoist_checks(const ir::Function& function);

}  // namespace kiln::cpu
