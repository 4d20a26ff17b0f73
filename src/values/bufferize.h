#pragma once

#include "values/form.h"

namespace kiln::values {

/// A tile that can be recomputed at each of its uses with the same result.
struct RecomputeCandidate {
  const Define& definition;
  int use_count;
  bool is_used_in_inner_loop;
  std::vector<const ir::For*> enclosing_loops;  ///< Innermost first.
};

/// A target's cost model for recomputation. Its decisions affect only performance, never correctness.
class RecomputePolicy {
 public:
  virtual ~RecomputePolicy() = default;

  /// Returns whether to recompute `candidate`. Called in definition order, and every decision is applied.
  virtual bool should_recompute(const RecomputeCandidate& candidate) = 0;
};

/// Returns whether each element of `expr` can be computed independently from its operands. An operation that is not
/// element-wise is evaluated once at its definition, even inside a recomputed tile.
bool is_elementwise(const ir::Expr& expr);

/// Converts `function` to IR by assigning each value a variable or marking it as recomputed. If `policy` is null,
/// every tile is stored and the result is valid source IR.
ir::Function bufferize(const Function& function, RecomputePolicy* policy);

}  // namespace kiln::values
