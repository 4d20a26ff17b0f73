// The live ranges of local buffers, at the granularity of the statements of the block that allocates them.
#pragma once

#include <unordered_map>

#include "ir/effects.h"

namespace kiln::analysis {

/// For each buffer, the indices of the statements that read or write it, in increasing order.
using BufferUsers = std::unordered_map<ir::StorageId, std::vector<std::size_t>>;

/// Returns an entry for each buffer that a statement directly in `block` allocates. An alias counts as its root buffer.
BufferUsers find_buffer_users(const ir::Block& block);

}  // namespace kiln::analysis
