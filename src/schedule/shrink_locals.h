#pragma once

#include "schedule/context.h"

namespace kiln::schedule {

/// Shrinks the local tensors of `code` that satisfy `may_shrink`. `context` holds at the start of `code`.
ir::Block shrink_locals_in_block(const Context& context, const ir::Block& code,
                                 const std::function<bool(const ir::Buffer&)>& may_shrink);
ir::Block shrink_locals(const ir::Function& function);

}  // namespace kiln::schedule
