// Bands: sequences of directly nested loops, which can be permuted.
#pragma once

#include "schedule/context.h"

namespace kiln::schedule {

/// A sequence of directly nested loops and their innermost body. For example, this is a band of two loops:
///
///   for i: (k = 2 * i; if k < n: for j: body)
///
/// The statements between two loops may be definitions, assertions and an `if` without `else`, and must read nothing
/// that the nest writes. When the loops are permuted, each of them moves inside the loops that it depends on.
class Band {
 public:
  /// Collects up to `max_depth` loops, starting at `outermost`, which must be countable.
  explicit Band(const ir::Stmt& outermost, std::size_t max_depth = SIZE_MAX);

  /// A loop order: indices into `loops`, outermost first.
  using Permutation = std::vector<std::size_t>;
  [[nodiscard]] Permutation get_identity_order() const;
  /// A dependence that a permutation would reverse, and the indices of the two loops whose interchange reverses it.
  struct DependenceViolation {
    analysis::Dependence conflict;
    std::size_t outer_level, inner_level;
  };
  [[nodiscard]] std::optional<DependenceViolation> find_violation(const Permutation& order,
                                                                  const analysis::RangeAnalysis& ranges) const;
  /// Widens the bounds that depend on loops which `order` moves inward, and guards the body with the exact bounds.
  /// If `make_rectangular` is set, does so for bounds that depend on any loop of the band.
  void widen_bounds(const Permutation& order, analysis::RangeAnalysis& ranges, bool make_rectangular = false);
  /// Returns the nest in `order`, or nullopt if a loop's bounds would be undefined there. Does not check dependences.
  [[nodiscard]] std::optional<ir::Block> permute_loops(const Permutation& order) const;
  /// Returns whether the condition of an `if` between the loops depends on memory.
  [[nodiscard]] bool has_data_dependent_guard() const;
  /// Returns `body` preceded by all the statements between the loops.
  [[nodiscard]] ir::Block get_full_body() const;

  std::vector<ir::For> loops;  ///< The loop headers, outermost first, with empty bodies.
  std::vector<SourceLoc> locs;
  ir::Block body;

 private:
  struct InterveningStmt {
    ir::Stmt stmt;      ///< If it is an `If`, its body is empty.
    std::size_t depth;  ///< The number of enclosing loops of the band.
  };
  class NestBuilder;

  bool try_add_inner_loop(const ir::Effects& nest_effects);

  ir::Stmt original_loop_;
  std::vector<InterveningStmt> intervening_stmts_;
};

}  // namespace kiln::schedule
