// Finds the arguments that a vector loop accesses contiguously.
#pragma once

#include "ir/function.h"

namespace kiln::cpu {

struct AccessStream {
  ir::Buffer buffer;
  ir::Expr offset;  ///< Has stride 1 in the loop index, and contains no loads.
  bool is_write;
  bool is_non_temporal;
};

/// Returns a stream for each contiguous access of `loop` to an argument. Expects flattened buffers.
std::vector<AccessStream> find_access_streams(const ir::For& loop, const ir::Function& function);

}  // namespace kiln::cpu
