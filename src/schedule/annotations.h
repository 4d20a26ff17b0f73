// Validates the annotations that `vectorize` and `parallelize` add to loops.
#pragma once

#include "ir/function.h"
#include "ir/traverse.h"

namespace kiln::schedule {

/// Throws ScheduleError unless the annotation of each loop in `function` is legal.
void check_annotations(const ir::Function& function);

/// Checks the loops that are bound to blocks and threads against the launch limits of a GPU.
class LaunchLimits {
 public:
  /// Throws ScheduleError if the trip count of a thread-bound loop has no upper bound in terms of the arguments.
  explicit LaunchLimits(const ir::Function& function);

  [[nodiscard]] bool empty() const { return nests_.empty(); }
  /// Returns a diagnostic if a trip count that is constant after `size_substitution` exceeds a limit.
  [[nodiscard]] std::optional<Diagnostic> find_exceeded_limit(ir::Rewriter& size_substitution) const;

  struct BoundLoop {
    std::string name;
    ir::Binding binding;
    ir::Expr max_trip_count;
    SourceLoc loc;
  };

 private:
  std::vector<std::vector<BoundLoop>> nests_;  ///< The bound loops of each nest, which corresponds to one launch.
};

}  // namespace kiln::schedule
