// Moves each accumulation loop inside the loops over its results, so that the accumulators can stay in registers.
//   for k: p = f(k); total += p; for j: y[j] += p * v[k, j]   =>   (for k: ps[k] = f(k); total += ps[k])
//                                                                  for j: for k: y[j] += ps[k] * v[k, j]
// A loop that reads each row of a tensor once stays outside, since sequential memory access is fastest.
#include <algorithm>

#include "analysis/accesses.h"
#include "analysis/work.h"
#include "ir/build.h"
#include "schedule/auto/auto_schedule.h"
#include "schedule/band.h"
#include "schedule/loops.h"
#include "schedule/matmul_nests.h"
#include "schedule/primitives.h"

namespace kiln::schedule {
namespace {

using namespace ir;

constexpr int min_fission_cost = 8;

class AccumulationLoopSinker final : public Walker {
 public:
  using Walker::Walker;

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    const bool may_move = loop != nullptr && is_countable(*loop) && !has_annotated_loop({stmt}) &&
                          !has_tiles(loop->body) && !is_streaming_nest(stmt);
    std::optional<Block> reordered_nest = may_move ? try_sink_after_fission(stmt) : std::nullopt;
    if (may_move && !reordered_nest) reordered_nest = sink_accumulation_loops(context, stmt);
    for (const Stmt& new_stmt : reordered_nest.value_or(Block{stmt})) out.push_back(visit_children(new_stmt));
  }

  /// Returns whether an accumulation loop of the nest `stmt` indexes the rows of some tensor, reading each row once.
  [[nodiscard]] bool is_streaming_nest(const Stmt& stmt) const {
    const Band band(stmt);
    const Block body = band.get_full_body();
    std::vector<const For*> loops = context.loops;
    for (const For& loop : band.loops) loops.push_back(&loop);
    bool is_streaming = false;
    analysis::for_each_access(body, [&](const Access& access, bool) {
      const Expr element = make_expr(Load{access, {}});
      if (!std::ranges::all_of(loops, [&](const For* loop) { return uses_var(element, loop->index); })) return;
      for (int axis = 0; axis < std::ssize(access.indices); ++axis) {
        for (const For& loop : band.loops) {
          is_streaming |= are_identical(access.indices[axis], loop.index) &&
                          context.get_contiguous_axis(access.buffer, access.indices.size()) != axis &&
                          is_accumulation_loop(loop.index, body);
        }
      }
    });
    return is_streaming;
  }

  std::optional<Block> try_sink_after_fission(const Stmt& stmt) {
    const For& loop = as_loop(stmt);
    if (loop.body.size() < 2 || loop.body.back().as<For>() == nullptr) return std::nullopt;
    const Block leading_stmts(loop.body.begin(), loop.body.end() - 1);
    const bool is_prefix_cheap =
        Band(stmt, 2).loops.size() == 2 && analysis::estimate_instruction_count(leading_stmts) < min_fission_cost;
    // If the loop indexes a tensor, the temporaries that fission creates are no larger than that tensor.
    bool reads_rows = false;
    analysis::for_each_access(loop.body.back(), [&](const Access& access, bool) {
      reads_rows |= std::ranges::any_of(access.indices, [&](const Expr& subscript) {
        return is_int(analysis::compute_stride(subscript, loop.index), 1);
      });
    });
    if (is_prefix_cheap || !reads_rows || contains<For>(leading_stmts) || contains<Allocate>(leading_stmts) ||
        !is_accumulation_loop(loop.index, {loop.body.back()}))
      return std::nullopt;
    auto fissioned_stmts =
        try_primitive([&] { return fission(context, stmt, leading_stmts.size(), PreservedLoop::Second).block; });
    const auto reordered_nest =
        fissioned_stmts ? sink_accumulation_loops(context, fissioned_stmts->back()) : std::nullopt;
    if (!reordered_nest) return std::nullopt;
    fissioned_stmts->pop_back();
    append_block(*fissioned_stmts, *reordered_nest);
    return fissioned_stmts;
  }
};

}  // namespace

Block sink_sums(const Function& function, const AutoOptions& /*options*/) {
  return AccumulationLoopSinker(function).rewrite_function();
}

}  // namespace kiln::schedule
