#pragma once

#include "ir/function.h"

namespace kiln::passes {

ir::Block remove_dead_fills(const ir::Function& function);

}  // namespace kiln::passes
