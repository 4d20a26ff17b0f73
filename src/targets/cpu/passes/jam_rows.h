#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Block jam_rows(const ir::Function& function);

}  // namespace kiln::cpu
