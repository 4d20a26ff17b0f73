#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Block prefetch_gathers(const ir::Function& function);

}  // namespace kiln::cpu
