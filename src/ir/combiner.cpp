#include "ir/build.h"
#include "ir/traverse.h"

namespace kiln::ir {

Combiner make_combiner(Op op, DType dtype) {
  const Var left("left", dtype);
  const Var right("right", dtype);
  return {left, right, apply(op, {left, right}), get_identity_element(op, dtype), op};
}

Expr Combiner::combine(const Expr& a, const Expr& b) const {
  Rewriter rewriter;
  rewriter.add_replacement(left, a);
  rewriter.add_replacement(right, b);
  return rewriter.visit_expr(result);
}

Expr Combiner::get_neutral_element() const { return op ? get_exact_identity_element(*op, identity.dtype()) : identity; }

Expr reduce(Op op, Expr tile, std::vector<int> axes) {
  return make_expr(Reduce{make_combiner(op, tile.dtype()), std::move(tile), std::move(axes)});
}

Expr scan(Op op, Expr tile, int axis) {
  return make_expr(Scan{make_combiner(op, tile.dtype()), std::move(tile), axis});
}

}  // namespace kiln::ir
