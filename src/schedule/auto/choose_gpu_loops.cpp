// Selects the loop of each nest whose iterations map to the threads of a block, and annotates it as a vector loop. That
// is the innermost of the nest's leading parallel loops, unless deeper loops access memory contiguously and are long
// enough for a warp. In that case the outer loops are mapped to blocks.
#include <algorithm>
#include <cmath>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "schedule/auto/auto_schedule.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {
namespace {

using namespace ir;

constexpr std::int64_t min_warp_trip_count = 16;
constexpr std::int64_t threads_per_block = 256;

class GpuLoopSelector final : public Walker {
 public:
  GpuLoopSelector(const Function& function, bool has_grid) : Walker(function), has_blocks_(has_grid) {}

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || loop->is_vectorized || loop->binding >= Binding::ThreadX)
      return out.push_back(loop != nullptr ? stmt : visit_children(stmt));
    const bool had_blocks = std::exchange(has_blocks_, has_blocks_ || loop->kind != LoopKind::Serial);
    const Stmt rewritten_stmt = visit_children(stmt);
    has_blocks_ = had_blocks;
    For vector_loop = *loop;
    vector_loop.is_vectorized = true;
    if (!has_annotated_loop({stmt}) && try_primitive([&] { return check_vectorize(context, Stmt(vector_loop)); })) {
      if (should_vectorize_outer(*loop, as_loop(rewritten_stmt)))
        return out.push_back(Stmt(std::move(vector_loop), stmt->loc));
    } else if (const auto bound_nest = !has_blocks_ && !has_annotated_loop({rewritten_stmt}) && !has_tiles(loop->body)
                                           ? try_bind_to_threads(stmt)
                                           : std::nullopt) {
      return append_block(out, *bound_nest);
    }
    out.push_back(rewritten_stmt);
  }

  /// Returns whether to vectorize `loop` instead of its inner loops. `rewritten_loop` is `loop` with those vectorized.
  [[nodiscard]] bool should_vectorize_outer(const For& loop, const For& rewritten_loop) const {
    if (!has_annotated_loop(rewritten_loop.body)) return true;
    const auto is_sum = [](const For& candidate) { return is_accumulation_loop(candidate.index, candidate.body); };
    // Lowering collapses the loop with the parallel loops inside it.
    if (is_sum(loop) || (is_collapsible(rewritten_loop) && !is_sum(as_loop(rewritten_loop.body.back())))) return false;
    double inner_choice_cost = 0;
    double outer_choice_cost = 0;
    count_uncoalesced_accesses(rewritten_loop.body, loop.index, nullptr, 1, inner_choice_cost, outer_choice_cost);
    return inner_choice_cost >= outer_choice_cost;
  }

  /// Returns whether `loop` is a perfect nest, apart from definitions, that ends in a vector loop.
  static bool is_collapsible(const For& loop) {
    if (loop.is_vectorized) return true;
    const auto is_definition = [](const Stmt& stmt) { return stmt.as<Let>() != nullptr; };
    return !loop.body.empty() && loop.body.back().as<For>() != nullptr &&
           std::all_of(loop.body.begin(), loop.body.end() - 1, is_definition) &&
           is_collapsible(as_loop(loop.body.back()));
  }

  /// Adds the weighted count of uncoalesced accesses to `inner_choice_cost` if the inner loops are vectorized, and to
  /// `outer_choice_cost` if the loop over `outer_index` is.
  void count_uncoalesced_accesses(const Block& block, const Var& outer_index, const For* vector_loop, double weight,
                                  double& inner_choice_cost, double& outer_choice_cost) const {
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<For>();
      analysis::for_each_access(remove_nested_stmts(stmt), [&](const Access& access, bool) {
        const bool is_short =
            vector_loop != nullptr &&
            ranges.find_constant_upper_bound(compute_loop_trip_count(*vector_loop, ranges)).value_or(INT64_MAX) <
                min_warp_trip_count;
        inner_choice_cost +=
            vector_loop == nullptr || is_short || is_scattered(access, vector_loop->index) ? weight : 0;
        outer_choice_cost += is_scattered(access, outer_index) ? weight : 0;
      });
      for_each_block(stmt, [&](const Block& body) {
        count_uncoalesced_accesses(body, outer_index, loop != nullptr && loop->is_vectorized ? loop : vector_loop,
                                   loop != nullptr ? 16 * weight : weight, inner_choice_cost, outer_choice_cost);
      });
    }
  }

  [[nodiscard]] bool is_scattered(const Access& access, const Var& index) const {
    const auto inner_axis = context.get_contiguous_axis(access.buffer, access.indices.size());
    for (int axis = 0; axis < std::ssize(access.indices); ++axis) {
      if (std::abs(as_int(analysis::compute_stride(access.indices[axis], index)).value_or(2)) >
          (inner_axis == axis ? 1 : 0))
        return true;
    }
    return false;
  }

  /// Splits a parallel loop and binds it to blocks and threads. This is for loops that cannot be vectorized, such as
  /// those with atomics or local tensors.
  std::optional<Block> try_bind_to_threads(const Stmt& stmt) {
    For bound_loop = as_loop(stmt);
    bound_loop.binding = Binding::BlockX;
    return try_primitive([&] {
      check_parallelize(context, Stmt(bound_loop));
      const PrimitiveResult split_result = split(context, Stmt(bound_loop, stmt->loc), threads_per_block);
      return edit_block(context, split_result.block, make_loop_matcher(split_result.loops[1]),
                        [](Context& inner_context, Block stmts) {
                          For thread_loop = as_loop(stmts[0]);
                          thread_loop.binding = Binding::ThreadX;
                          stmts[0] = Stmt(std::move(thread_loop), stmts[0]->loc);
                          check_parallelize(inner_context, stmts[0]);
                          return stmts;
                        });
    });
  }

  bool has_blocks_;
};

}  // namespace

Block choose_gpu_loops(const Function& function, const AutoOptions& options) {
  return GpuLoopSelector(function, options.has_grid).rewrite_function();
}

}  // namespace kiln::schedule
