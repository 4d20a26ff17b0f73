// Queries and rewrites of loops that several primitives use.
#pragma once

#include "schedule/context.h"

namespace kiln::schedule {

inline const ir::For& as_loop(const ir::Stmt& stmt) { return *stmt.as<ir::For>(); }
/// Returns a predicate that matches the loop whose index variable is `index`.
inline auto make_loop_matcher(const ir::Var& index) {
  return [index](const ir::Stmt& stmt) {
    return stmt.as<ir::For>() != nullptr && are_identical(as_loop(stmt).index, index);
  };
}
/// Returns the label of `loop`, or the name of its index variable if it has no label.
const std::string& get_loop_name(const ir::For& loop);
/// Returns the text that names `loop` in a diagnostic, such as "loop `i`".
std::string describe_loop(const ir::For& loop);

/// Returns the trip count of `loop`, simplified with `ranges`.
ir::Expr compute_loop_trip_count(const ir::For& loop, const analysis::RangeAnalysis& ranges);
/// Returns whether `loop` is countable: it has no early exit, and its body does not modify its bounds or step.
bool is_countable(const ir::For& loop);
void require_countable(const ir::Stmt& loop, std::string_view action);
/// Returns the body of `loop` for the zero-based `iteration`. Its declarations are not cloned.
ir::Block instantiate_body(const ir::For& loop, const ir::Expr& iteration);
/// Returns `loop` normalized to begin 0 and step 1, with the same index variable.
ir::For normalize_loop(const ir::For& loop, const analysis::RangeAnalysis& ranges);
/// Returns a copy of `block` with new variables and buffers. `suffix` is appended to its loop names and labels.
ir::Block clone_block(const ir::Block& block, const std::string& suffix);

/// Returns whether some loop in `block` is vectorized or bound.
bool has_annotated_loop(const ir::Block& block);
/// Returns whether some statement in `block` operates on tiles.
bool has_tiles(const ir::Block& block);
/// Returns whether `body` writes the same non-local elements and variables for every value of `index`.
bool is_accumulation_loop(const ir::Var& index, const ir::Block& body);

/// Adds to `ranges` the facts that hold inside a loop, and removes them on destruction.
class LoopRangeScope {
 public:
  LoopRangeScope(analysis::RangeAnalysis& ranges, const ir::For& loop);
  ~LoopRangeScope() { ranges_.restore_checkpoint(checkpoint_); }
  LoopRangeScope(const LoopRangeScope&) = delete;
  LoopRangeScope& operator=(const LoopRangeScope&) = delete;

 private:
  analysis::RangeAnalysis& ranges_;
  std::size_t checkpoint_;
};

/// Returns a condition under which every execution of `block` reaches a statement that satisfies `is_target`, or null
/// if none is found. Searches only the inner loops whose bounds `loop_effects` cannot affect and, if `may_enter` is
/// set, for which `may_enter(loop, enclosing_block)` is true.
ir::Expr find_execution_condition(const ir::Block& block, const ir::Effects& loop_effects,
                                  const std::function<bool(const ir::Stmt&)>& is_target,
                                  const std::function<bool(const ir::Stmt&, const ir::Block&)>& may_enter = nullptr);

}  // namespace kiln::schedule
