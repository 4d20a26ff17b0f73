// Equivalence classes of extents that run-time checks have proved equal, such as those of `x` and `y` in `y[...] = x`.
#pragma once

#include <map>

#include "ir/build.h"
#include "ir/traverse.h"

namespace kiln::analysis {

class EqualExtents {
 public:
  /// Returns the representative of `extent`, which is the same expression for all extents that are known to be equal.
  [[nodiscard]] ir::Expr get_representative(const ir::Expr& extent) const {
    const auto it = representatives_.find(extent);
    return it != representatives_.end()
               ? it->second
               : map_operands(extent, [&](const ir::Expr& operand) { return get_representative(operand); });
  }

  /// Records the equalities in `condition`. `is_fixed` returns whether an expression's value never changes.
  void add_equalities(const ir::Expr& condition, const std::function<bool(const ir::Expr&)>& is_fixed) {
    for (const ir::Expr& conjunct : split_conjunction(condition)) {
      const ir::Apply* equality = as_op(conjunct, ir::Op::Eq);
      if (equality == nullptr || equality->operands[0].dtype() != DType::Int64 || !is_fixed(conjunct)) continue;
      ir::Expr representative = get_representative(equality->operands[0]);
      ir::Expr merged_extent = get_representative(equality->operands[1]);
      if (as_int(merged_extent)) std::swap(representative, merged_extent);
      if (as_int(merged_extent)) continue;
      for (auto& [extent, value] : representatives_)
        value = are_identical(value, merged_extent) ? representative : value;
      representatives_[merged_extent] = representative;
    }
  }

 private:
  std::map<ir::Expr, ir::Expr, ir::ExprOrder> representatives_;
};

}  // namespace kiln::analysis
