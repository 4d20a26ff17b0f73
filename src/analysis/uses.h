// The reads and writes in a loop, with the iterations that perform them.
#pragma once

#include "ir/effects.h"

namespace kiln::analysis {

struct Use {
  /// The indices [first, first + count) of an axis. A null `first` means any index, and a null `count` means one.
  struct IndexRange {
    ir::Expr first, count;
  };

  ir::StorageId storage_id;  ///< Null for the kernel's printed output.
  ir::Buffer buffer;         ///< Null for a variable.
  std::string name;
  std::vector<IndexRange> index_ranges;
  bool is_write = false;
  std::optional<ir::Op> update_op;  ///< Set if it is the read and write of an `Update`, or an atomic that acts as one.
  bool is_atomic = false;
  SourceLoc loc;

  std::vector<const ir::For*> loops;      ///< The enclosing loops, from the analyzed one inward.
  std::vector<ir::Expr> conditions;       ///< Enclosing loop and branch conditions. Null marks an unknown one.
  std::vector<ir::Expr> loop_conditions;  ///< The subset of `conditions` that are loop bounds.
  std::size_t declaration_depth = 0;      ///< The number of `loops` that also enclose the declaration.
  std::size_t stmt_index = 0;             ///< Index of the enclosing statement in the analyzed loop's body.
};

/// Returns the uses of all storage that `loop` writes. Index variables are expanded in terms of the loop indices.
std::vector<Use> collect_uses(const ir::For& loop);

}  // namespace kiln::analysis
