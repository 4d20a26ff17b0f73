// Two statement instances in a loop, encoded as linear constraints. A non-linear term becomes a free variable, so the
// set may contain infeasible pairs but never omits a feasible one.
#pragma once

#include <array>
#include <span>

#include "analysis/integer_set.h"
#include "analysis/ranges.h"
#include "analysis/uses.h"

namespace kiln::analysis {

/// The iteration of the first instance relative to the second in one loop: one entry of a direction vector.
enum class IterationOrder : std::uint8_t { Same, Earlier, Later, Any };

class IterationPair {
 public:
  /// Builds the set of iteration pairs in which `first` and `second` access the same element. `orders` covers their
  /// common loops from the outermost. `loop_effects` summarizes that loop, and `ranges` holds just outside it.
  IterationPair(const Use& first, const Use& second, std::span<const IterationOrder> orders,
                const ir::Effects& loop_effects, const RangeAnalysis& ranges);

  IntegerSet set;
  bool is_exact = true;
  /// For each of the two instances, the set variable of each enclosing loop's index.
  std::array<std::vector<int>, 2> loop_index_variables;
  /// For each axis, the set variable of the element's index, if it is known.
  std::vector<std::optional<int>> element_index_variables;

 private:
  std::string add_variable() { return fmt::format("v{}", set.variable_count++); }
  /// Whether a term may differ at each evaluation, is constant within each instance, or is equal in both instances.
  enum class Invariance : std::uint8_t { None, PerInstance, BothInstances };
  [[nodiscard]] Invariance get_invariance(const ir::Expr& term, int instance) const;
  /// Reuses the variable `name` for later occurrences of `term` that have the same value. Returns `name`.
  std::string cache_term_variable(const ir::Expr& term, int instance, const std::string& name);
  std::string encode_opaque_term(const ir::Expr& term, int instance);
  std::string encode_affine(const ir::Expr& expr, int instance);
  std::string encode_term(const ir::Expr& term, int instance);
  std::string encode_symbolic_division(const ir::Expr& term, int instance);
  std::string encode_nonnegative(const ir::Expr& expr, int instance);
  std::string encode_condition(const ir::Expr& expr, bool expected_value, int instance);
  void require_same_index(const Use::IndexRange& a, const Use::IndexRange& b);
  bool try_delinearize(const ir::Expr& a, const ir::Expr& b);

  /// A division by a non-constant divisor.
  struct Division {
    std::string dividend, divisor, quotient, remainder;
  };
  std::vector<Division> divisions_;
  std::array<const Use*, 2> uses_;
  const ir::Effects& loop_effects_;
  const RangeAnalysis& ranges_;
  ir::StorageSet shared_indices_;  ///< Indices of the loops in which both instances are in the same iteration.
  std::array<std::map<ir::Expr, std::string, ir::ExprOrder>, 2> term_variables_;
};

}  // namespace kiln::analysis
