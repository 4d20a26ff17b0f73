// Lets the host cancel a kernel: each iteration of a potentially long loop subtracts its cycles from a counter, which
// polls the runtime when it reaches zero. The runtime itself polls between the iterations of a parallel loop.
#include "targets/cpu/passes/insert_polls.h"

#include <utility>
#include "analysis/accesses.h"
#include "analysis/ranges.h"
#include "analysis/work.h"
#include "ir/build.h"

namespace kiln::cpu {
namespace {

using namespace ir;

constexpr std::int64_t max_unpolled_cycles = std::int64_t{1} << 20;
/// A work estimate with more nodes than this is too expensive to evaluate, so `default_iteration_cycles` replaces it.
constexpr int max_estimate_size = 40;
constexpr std::int64_t default_iteration_cycles = std::int64_t{1} << 16;
constexpr std::int64_t max_short_trip_count = 16;
constexpr int max_unpolled_body_cost = 32;

struct PollInserter final : analysis::RangeRewriter {
  using RangeRewriter::RangeRewriter;

  bool has_huge_array = false;
  bool is_in_vector_loop = false;

  [[nodiscard]] bool is_short(const For& loop) const {
    const Expr iteration_count = compute_trip_count(loop.begin, loop.end, loop.step);
    const bool has_scalar_inner_loop = contains(loop.body, [](const Stmt& inner_stmt) {
      return inner_stmt.as<For>() != nullptr && !inner_stmt.as<For>()->is_vectorized;
    });
    if (!has_scalar_inner_loop && is_int(loop.step, 1) &&
        ranges.can_prove_less_equal(loop.end, loop.begin + index(max_short_trip_count)))
      return true;
    const auto work = as_int(analysis::estimate_cycles(loop.body, loop.index));
    return work && as_int(iteration_count) && *as_int(iteration_count) <= max_unpolled_cycles / *work;
  }

  /// Returns whether the index of `loop` traverses an axis of a tensor, which bounds its trip count.
  [[nodiscard]] bool is_axis_traversal(const For& loop) const {
    if (has_huge_array) return false;
    bool traverses_axis = false;
    analysis::for_each_access(loop.body, [&](const Access& access, bool) {
      for (const Expr& subscript : access.indices)
        traverses_axis |= as_int(analysis::compute_stride(subscript, loop.index)).value_or(0) != 0;
    });
    return traverses_axis;
  }

  /// Splits a vector loop with an unbounded trip count into chunks, each of which polls.
  static For split_into_polled_chunks(const For& loop) {
    For chunk_loop{Var("chunk", DType::Int64), loop.begin, loop.end, index(max_unpolled_cycles)};
    For inner_loop = loop;
    std::tie(inner_loop.begin, inner_loop.end) =
        std::pair(chunk_loop.index, chunk_loop.index + min(loop.end - chunk_loop.index, chunk_loop.step));
    chunk_loop.body = {Assert{call(Intrinsic::ConsumeCycles, {}, {chunk_loop.step}), {}, ""}, inner_loop};
    return chunk_loop;
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr && stmt.as<Loop>() == nullptr && stmt.as<If>() == nullptr) {
      out.push_back(stmt);
      return;
    }
    if (loop != nullptr && loop->is_vectorized) {
      const bool was_in_vector_loop = std::exchange(is_in_vector_loop, true);
      out.push_back(rebuild_node(stmt));
      is_in_vector_loop = was_in_vector_loop;
      if (!is_axis_traversal(*loop) && !is_short(*loop))
        out.back() = Stmt(split_into_polled_chunks(*out.back().as<For>()), stmt->loc);
      return;
    }
    const bool is_cheap =
        is_in_vector_loop || (loop != nullptr && !contains<For>(loop->body) &&
                              analysis::estimate_instruction_count(loop->body) <= max_unpolled_body_cost);
    const bool needs_poll =
        loop != nullptr ? loop->kind != LoopKind::Threads && !is_short(*loop) && !(is_cheap && is_axis_traversal(*loop))
                        : stmt.as<Loop>() != nullptr;
    out.push_back(map_blocks(rebuild_node(stmt), [&](Block body) {
      if (!needs_poll) return body;
      // Inner loops that poll account for their own work.
      const bool has_inner_poll = contains(body, [](const Stmt& inner_stmt) {
        return inner_stmt.as<Assert>() != nullptr && inner_stmt.as<Assert>()->kind.empty();
      });
      const Expr work = has_inner_poll ? index(max_short_trip_count) : analysis::estimate_cycles(body);
      body.emplace(body.begin(),
                   Assert{call(Intrinsic::ConsumeCycles, {},
                               {work->node_count <= max_estimate_size && (!is_in_vector_loop || as_int(work))
                                    ? work
                                    : index(default_iteration_cycles)}),
                          {},
                          ""});
      return body;
    }));
  }
};

}  // namespace

Block insert_polls(const Function& function, bool has_huge_array) {
  PollInserter inserter(function);
  inserter.has_huge_array = has_huge_array;
  return inserter.visit_block(function.body);
}

}  // namespace kiln::cpu
