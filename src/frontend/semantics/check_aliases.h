// Kiln copies a tile where NumPy would create an alias. This check rejects programs that could observe the difference.
#pragma once

#include <set>
#include <unordered_map>

#include "ir/effects.h"

namespace kiln::frontend {

/// A tile variable that is declared as a copy where NumPy would have a reference.
struct CopiedReference {
  ir::Var variable;
  ir::StorageId source = nullptr;  ///< The tile variable or buffer that it copies; null for a new array.
  /// Set for a temporary that only forwards the reference: assigning it to a variable is a rebinding, not a write.
  bool is_temporary = false;
};

struct AliasFacts {
  std::unordered_map<ir::StorageId, CopiedReference> references;  ///< Keyed by variable.
  std::unordered_map<ir::StorageId, ir::Var> tile_by_buffer;      ///< For the tiles that are also accessed as memory.
  std::vector<ir::Buffer> arguments;  ///< The memory that is visible outside the block or thread.
};

/// Throws CompileError if `body` may read an array after a write to its copy, or a copy after a write to the array.
/// Returns the index pairs (written, copied) of arguments for which that would happen if they were the same view.
std::set<std::pair<std::size_t, std::size_t>> check_aliases(const ir::Block& body, const AliasFacts& facts);

}  // namespace kiln::frontend
