#pragma once

#include "ir/function.h"
#include "runtime/signature.h"

namespace kiln::targets {

ir::Function assume_variant(ir::Function function, const runtime::Variant& variant);

}  // namespace kiln::targets
