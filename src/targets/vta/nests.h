// Finds the loop nest around each operation that can be encoded as one instruction.
#pragma once

#include "analysis/ranges.h"
#include "targets/vta/operations.h"

namespace kiln::vta {

/// An affine function of a nest's iteration numbers: `base` plus one stride for each loop.
struct AffineExpr {
  ir::Expr base;
  std::vector<ir::Expr> strides;
};

/// An operation applied over a box of iterations, which may run in any order.
struct OperationNest {
  Operation operation;
  SourceLoc loc;
  std::vector<ir::Expr> trip_counts;
  /// Each depends on at most one loop. An iteration runs if no guard is negative, and reads if no mask is negative.
  std::vector<AffineExpr> guards, masks;
  std::vector<std::vector<AffineExpr>> indices;  ///< For the target, followed by each source.
};

/// Maps the outermost statement of each nest to the nest.
using NestMap = std::unordered_map<const ir::StmtNode*, OperationNest>;

/// Returns whether the iterations of `loop` may run in any order. Reductions are allowed only if `may_reduce` is set.
bool is_reorderable(const ir::For& loop, const analysis::RangeAnalysis& ranges, bool may_reduce);

/// Applies loop distribution, so that each store has its own loops where the dependences allow it.
ir::Block distribute_loops(const ir::Function& function);

/// Returns the nests of `function`. Throws CompileError if code that the host evaluates reads an accelerator result.
NestMap find_nests(const ir::Function& function);

}  // namespace kiln::vta
