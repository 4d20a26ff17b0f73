// Fully unrolls innermost loops with a small constant trip count. Inside a vector loop, `vector_budget` applies if no
// inner loop remains, since that enables partitioning, prefetching and streaming stores. Otherwise `nested_budget`
// applies, since the vector loop will be several registers wide.
#include "targets/cpu/passes/unroll_short_loops.h"

#include "analysis/work.h"
#include "ir/build.h"
#include "schedule/loops.h"

namespace kiln::cpu {
namespace {

using namespace ir;

constexpr std::int64_t max_unrolled_trip_count = 9;
// Size limits of the unrolled code, in instructions.
constexpr int scalar_budget = 48;
constexpr int vector_budget = 160;
constexpr int nested_budget = 48;

Block unroll_loops_in_block(const Block& block, int budget) {
  Block out;
  for (const Stmt& stmt : block) {
    const bool is_vector = stmt.as<For>() != nullptr && stmt.as<For>()->is_vectorized;
    const Stmt result = map_blocks(stmt, [&](const Block& child_block) {
      return unroll_loops_in_block(child_block, is_vector ? vector_budget : budget);
    });
    const auto* loop = result.as<For>();
    const auto iteration_count =
        loop != nullptr ? as_int(compute_trip_count(loop->begin, loop->end, loop->step)) : std::nullopt;
    if (is_vector) {
      out.push_back(contains<For>(loop->body) ? map_blocks(stmt,
                                                           [](const Block& child_block) {
                                                             return unroll_loops_in_block(child_block, nested_budget);
                                                           })
                                              : result);
      continue;
    }
    const bool is_short = iteration_count && *iteration_count <= max_unrolled_trip_count &&
                          !contains<For>(loop->body) && !contains<Loop>(loop->body) &&
                          !schedule::has_tiles(loop->body) && schedule::is_countable(*loop);
    // The cost is measured after unrolling, since arithmetic on the index folds to constants.
    Block unrolled_body;
    for (std::int64_t iteration = 0; is_short && iteration < *iteration_count; ++iteration)
      append_block(unrolled_body, schedule::clone_block(schedule::instantiate_body(*loop, index(iteration)), ""));
    append_block(out, is_short && analysis::estimate_instruction_count(unrolled_body) + *iteration_count <= budget
                          ? unrolled_body
                          : Block{result});
  }
  return out;
}

}  // namespace

Block unroll_short_loops(const Function& function) { return unroll_loops_in_block(function.body, scalar_budget); }

}  // namespace kiln::cpu
