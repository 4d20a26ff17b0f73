// Read and write sets of IR. Every pass that moves code uses them to check legality.
#pragma once

#include <unordered_set>

#include "ir/stmt.h"

namespace kiln::ir {

/// Identifies a variable (by its node) or memory (by its root buffer, so that all aliases have the same id).
using StorageId = const void*;
using StorageSet = std::unordered_set<StorageId>;

/// A conservative summary of the side effects of an expression, statement or block.
///
///   t = x[i] + s      reads = {x, i, s, t}, writes = {y}, declarations = {t}
///   y[i] = t
///
/// Invariants:
///  - The granularity is an entire variable or root buffer. analysis/dependences.h distinguishes elements.
///  - Nested blocks are included, whether or not they execute.
///  - A `break` or `continue` is recorded only if its loop is outside the summarized code.
struct Effects {
  StorageSet reads;
  StorageSet writes;          ///< Buffers that are stored to and variables that are assigned.
  StorageSet declarations;    ///< Variables and buffers that the code declares.
  bool has_break = false;     ///< A `break` exits the summarized code.
  bool has_continue = false;  ///< A `continue` exits the summarized code.
  bool has_return = false;
  bool has_io = false;  ///< Contains a `Print` or `Invoke`. These must not be reordered with each other.
  bool has_assert = false;

  void add_effects(const Expr& expr);
  void add_effects(const Stmt& stmt);

  [[nodiscard]] bool has_jump() const { return has_break || has_continue || has_return; }
  /// Returns whether `expr` reads storage that the summarized code writes or declares.
  [[nodiscard]] bool may_affect(const Expr& expr) const;
  [[nodiscard]] bool may_access(StorageId storage_id) const {
    return reads.contains(storage_id) || writes.contains(storage_id);
  }
};

Effects compute_effects(const Expr& expr);
Effects compute_effects(const Stmt& stmt);
Effects compute_effects(const Block& block);

/// Returns the variables that `block` assigns but does not declare, in order of first assignment.
std::vector<Var> find_assigned_outer_vars(const Block& block);
/// Returns the variable in `find_assigned_outer_vars(block)` whose id is `storage_id`. It must exist.
Var find_assigned_var(const Block& block, StorageId storage_id);

/// Returns whether `expr` reads any of `storage_ids`.
bool reads_any(const Expr& expr, const StorageSet& storage_ids);
bool has_intersection(const StorageSet& a, const StorageSet& b);

/// Returns whether swapping the code summarized by `a` and `b` may change the program's behavior.
bool may_conflict(const Effects& a, const Effects& b);

}  // namespace kiln::ir
