#pragma once

#include "ir/function.h"
#include "runtime/signature.h"

namespace kiln::targets {

runtime::Signature compute_signature(const ir::Function& function);

}  // namespace kiln::targets
