// Proves inequalities between int64 expressions from loop bounds, branch conditions and preceding assertions.
// Arithmetic wraps, so a sum is decomposed only if constant bounds show that it cannot overflow.
#pragma once

#include <unordered_map>

#include "analysis/linear.h"
#include "ir/effects.h"
#include "ir/function.h"
#include "ir/traverse.h"
#include "support/number.h"

namespace kiln::analysis {

struct Interval {
  WideInt low = INT64_MIN, high = INT64_MAX;
  [[nodiscard]] bool fits_int64() const { return low >= INT64_MIN && high <= INT64_MAX; }
};

enum class BoundSide : std::uint8_t { Lower, Upper };

class RangeAnalysis {
 public:
  explicit RangeAnalysis(const ir::Function& function);

  /// Returns whether `expr` has one value throughout its scope: it reads no memory and no assigned variable.
  [[nodiscard]] bool is_fixed(const ir::Expr& expr) const;
  [[nodiscard]] bool is_argument(ir::StorageId buffer) const { return argument_buffers_.contains(buffer); }
  [[nodiscard]] Interval compute_interval(const ir::Expr& expr) const;
  [[nodiscard]] bool can_prove_less_equal(const ir::Expr& a, const ir::Expr& b) const;
  [[nodiscard]] bool can_prove_less(const ir::Expr& a, const ir::Expr& b) const;
  /// Returns whether `condition`, a conjunction of comparisons, is provably true.
  [[nodiscard]] bool can_prove(const ir::Expr& condition) const;

  /// Simplifies the root operation of `expr` using the ranges of its operands. Returns `expr` if no rule applies.
  [[nodiscard]] ir::Expr simplify_root(const ir::Expr& expr) const;
  /// Applies `simplify_root` to every operation in `expr`, bottom-up.
  [[nodiscard]] ir::Expr simplify_expr(const ir::Expr& expr) const;

  /// A predicate that returns whether a bound may refer to a given variable or launch index.
  using IsKnown = std::function<bool(const ir::Expr&)>;
  /// Returns an inclusive bound of `expr` on `side` that satisfies `is_fixed`, or null if none is found.
  [[nodiscard]] ir::Expr find_bound(const ir::Expr& expr, BoundSide side, const IsKnown& is_known) const;
  /// Returns a constant upper bound of `expr`, if one is found.
  [[nodiscard]] std::optional<std::int64_t> find_constant_upper_bound(const ir::Expr& expr) const;
  /// Returns the conditions that hold at the current point and constrain `var`.
  [[nodiscard]] std::vector<ir::Expr> get_facts(const ir::Expr& var) const;

  /// Records the variables that `stmts` assigns. Call it for code that was not in the original function.
  void record_assignments(const ir::Block& stmts);
  void define_var(const ir::Expr& var, const ir::Expr& value);
  void enter_loop(const ir::For& loop);
  void assume_condition(const ir::Expr& condition, bool is_true = true);

  /// Returns a checkpoint. `restore_checkpoint` discards the assumptions that were added after it.
  [[nodiscard]] std::size_t get_checkpoint() const { return assumption_keys_.size(); }
  void restore_checkpoint(std::size_t checkpoint);

 private:
  friend class BoundFinder;

  [[nodiscard]] Interval compute_unwrapped_interval(const ir::Expr& expr) const;
  [[nodiscard]] LinearForm to_exact_linear_form(const ir::Expr& expr) const;
  [[nodiscard]] std::optional<LinearForm> compute_difference(const ir::Expr& a, const ir::Expr& b,
                                                             std::int64_t gap) const;
  /// Cancels `term` by adding an integer multiple of the non-negative `fact` to `sum`, giving a bound on `side`.
  static std::optional<LinearForm> eliminate_term(const LinearForm& fact, LinearForm sum, const ir::Expr& term,
                                                  BoundSide side);
  bool can_prove_nonnegative(const LinearForm& sum, int& remaining_steps) const;
  void assume_gap(const ir::Expr& a, const ir::Expr& b, std::int64_t gap, const ir::Expr& subject = {});

  std::int64_t max_block_count_;
  ir::StorageSet assigned_vars_, argument_buffers_;
  std::map<ir::Expr, Interval, ir::ExprOrder> intervals_;
  std::map<ir::Expr, ir::Expr, ir::ExprOrder> definitions_;
  /// Non-negative sums, keyed by their newest term. A loop's bounds are also keyed by its index.
  std::map<ir::Expr, std::vector<LinearForm>, ir::ExprOrder> facts_;
  std::vector<ir::Expr> assumption_keys_;
};

/// Returns a predicate that rejects the variables that `region_effects` declares.
RangeAnalysis::IsKnown make_outer_scope_predicate(const ir::Effects& region_effects);

/// A rewriter that keeps `ranges` valid at the point being rewritten, in terms of the rewritten program.
class RangeRewriter : public ir::Rewriter {
 public:
  explicit RangeRewriter(const ir::Function& function) : owned_ranges_(function), ranges(*owned_ranges_) {}
  /// Creates a rewriter for `stmts`, which is located at the point where `outer_ranges` is valid.
  RangeRewriter(RangeAnalysis& outer_ranges, const ir::Block& stmts) : ranges(outer_ranges) {
    ranges.record_assignments(stmts);
  }
  ir::Block visit_block(const ir::Block& stmts) override;

 private:
  std::optional<RangeAnalysis> owned_ranges_;

 protected:
  void enter_block(const ir::StmtKind& kind, const ir::Block& nested_block) override;

  RangeAnalysis& ranges;
  bool trusts_checks = true;  ///< Whether the condition of an `Assert` is assumed after it.

 private:
  std::optional<std::size_t> entry_checkpoint_;
};

}  // namespace kiln::analysis
