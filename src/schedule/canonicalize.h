#pragma once

#include "ir/function.h"

namespace kiln::schedule {

ir::Block canonicalize(const ir::Function& function);

}  // namespace kiln::schedule
