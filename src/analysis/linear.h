// An int64 expression as a sum of terms.
#pragma once

#include <functional>
#include <map>

#include "ir/expr.h"

namespace kiln::analysis {

/// `constant + coefficient * term + ...`, modulo 2^64. A term is any expression but a sum or a constant multiple.
struct LinearForm {
  std::map<ir::Expr, std::int64_t, ir::ExprOrder> terms;
  std::int64_t constant = 0;

  /// Adds `factor * other`. Returns false if a coefficient or the constant overflowed.
  bool add_scaled(const LinearForm& other, std::int64_t factor);

  [[nodiscard]] std::int64_t get_coefficient(const ir::Expr& term) const;
  [[nodiscard]] ir::Expr to_expr() const;
};

/// Returns the term of `sum` that contains the most recently created variable. `sum` must have at least one term.
ir::Expr find_newest_term(const LinearForm& sum);

/// Converts `expr` to a linear form. A sum or multiple for which `may_expand` returns false stays a single term.
LinearForm to_linear_form(const ir::Expr& expr, const std::function<bool(const ir::Expr&)>& may_expand = nullptr);

/// Returns whether `expr` is a small int64 polynomial: an index that is better inlined than bound to a variable.
bool is_small_polynomial(const ir::Expr& expr);

/// Returns the change in `expr` when `var` increases by one, or null if that depends on `var`.
ir::Expr compute_stride(const ir::Expr& expr, const ir::Expr& var);

/// Normalizes `comparison`, an int64 `a < b` or `a <= b`, to `0 <= slack`, or to `0 < slack` if `relation` is Lt.
/// Returns `slack`, which may overflow, or null for any other expression.
ir::Expr compute_slack(const ir::Expr& comparison, ir::Op relation = ir::Op::Le);

}  // namespace kiln::analysis
