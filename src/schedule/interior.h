// Finds the interior of a loop: the index range in which all comparisons and clamps on its index have a known result.
#pragma once

#include "schedule/context.h"

namespace kiln::schedule {

/// The index at which a comparison changes value: it equals `is_true_above` from `split_index` on, and differs below.
struct Threshold {
  ir::Expr split_index;
  bool is_true_above;
  bool has_unit_coefficient;  ///< Set if the index has the coefficient 1 or -1 in the comparison.
};
/// Returns the threshold of `comparison` in `loop_index`, or nullopt. `ranges` must hold inside the loop.
std::optional<Threshold> find_threshold(const ir::Expr& comparison, const ir::Var& loop_index,
                                        const analysis::RangeAnalysis& ranges);

struct Interior {
  ir::For loop;  ///< Has the variables of the original loop and a subrange of its iterations.
  bool has_head, has_tail;
  bool has_folded_clamps;  ///< Set if a `min`, `max` or `%` was folded, in addition to any comparisons.
};
/// Returns the interior of `loop`, or nullopt if no condition depends on its index. It must be countable, with step 1.
std::optional<Interior> find_interior(const ir::For& loop, Context& context);

}  // namespace kiln::schedule
