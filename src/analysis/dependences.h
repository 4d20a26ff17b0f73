// Loop dependence analysis: which iterations of a loop must keep their relative order.
#pragma once

#include "analysis/iteration_pair.h"

namespace kiln::analysis {

/// Two accesses to the same element, at least one of them a write. `first` runs before `second`. If `is_certain` is
/// false, the dependence could be neither proved nor disproved.
struct Dependence {
  Use first, second;
  IntegerSet iteration_pairs;
  std::array<std::vector<int>, 2> loop_index_variables;
  std::vector<std::optional<int>> element_index_variables;
  bool is_certain;

  /// Returns a remark for each access with the element and the iteration, as in "`a[1]` is written at (i=0)".
  [[nodiscard]] std::vector<Remark> make_remarks() const;
};

/// A variable or buffer that several iterations update with `op`, and that the loop does not otherwise access.
struct Reduction {
  ir::StorageId storage_id;
  ir::Buffer buffer;  ///< Null for a variable.
  ir::Op op;
  bool is_atomic;
};

/// Answers dependence queries about one loop. A dependence is a set of pairs of iterations, which isl tests for
/// emptiness. A query is a direction vector, with one `IterationOrder` per loop from the analyzed one inward.
///
///   for i in range(1, n):       find_dependence({Earlier}) returns the write of a[i] and the read of a[i - 1],
///       a[i] = a[i - 1] + 1     with the witness (i=1), (i=2)
///
/// Invariants:
///  - Results are conservative: a non-affine index or a solver limit can add dependences but never hide one.
///  - The loop must outlive this object and every `Dependence` that it returns, and `ranges` must outlive this object.
///  - The loop body must not jump out of the loop.
class LoopDependences {
 public:
  using Filter = std::function<bool(const Use& first, const Use& second)>;

  /// Analyzes `loop`. `ranges` holds the facts that are true just outside it.
  LoopDependences(const ir::For& loop, const RangeAnalysis& ranges);

  /// Returns a dependence with the direction vector `orders`, for the loop and those directly nested in it. The updates
  /// of a reduction are ignored. Loops that are annotated as independent are assumed to be so.
  [[nodiscard]] std::optional<Dependence> find_dependence(const std::vector<IterationOrder>& orders,
                                                          const Filter& filter = nullptr) const;
  /// Returns a dependence from a statement at or after `stmt_index` in the loop body to an earlier statement in a later
  /// iteration. Such a dependence makes fission or fusion at `stmt_index` illegal.
  [[nodiscard]] std::optional<Dependence> find_backward_dependence(std::size_t stmt_index) const;
  /// Returns whether two iterations of the loop at `depth` (0 is the analyzed loop) may conflict on `storage_id`.
  [[nodiscard]] bool has_carried_dependence(ir::StorageId storage_id, std::size_t depth = 0) const;
  /// Returns the reductions that the loop carries.
  [[nodiscard]] std::vector<Reduction> find_reductions() const;

 private:
  [[nodiscard]] std::optional<Dependence> find_dependence(const std::vector<Use>& uses,
                                                          const std::vector<IterationOrder>& orders,
                                                          const Filter& filter) const;
  [[nodiscard]] bool is_ruled_out(const Use& first, const Use& second, const std::vector<IterationOrder>& orders) const;

  const RangeAnalysis& ranges_;
  ir::Effects body_effects_;
  std::vector<std::vector<Use>> uses_by_storage_;
};

}  // namespace kiln::analysis
