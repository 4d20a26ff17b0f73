#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Function assume_constant_indices(ir::Function function);

}  // namespace kiln::cpu
