#include "schedule/auto/auto_schedule.h"

#include "schedule/shrink_locals.h"

namespace kiln::schedule {

ir::Block auto_schedule(ir::Function function, const AutoOptions& options) {
  const auto shrink_stage = [](const ir::Function& current_function, const AutoOptions&) {
    return shrink_locals(current_function);
  };
  // Annotate first: split loops inherit the annotations, whose legality could no longer be proved after the split.
  for (const auto stage :
       {annotate_independent_loops, fuse_stages, sink_sums, use_matmul, +shrink_stage, annotate_independent_loops})
    function.body = stage(function, options);
  if (options.is_gpu_target) return choose_gpu_loops(function, options);
  for (const auto stage : {choose_vectors, annotate_independent_loops, arrange_for_reuse, choose_threads})
    function.body = stage(function, options);
  return function.body;
}

}  // namespace kiln::schedule
