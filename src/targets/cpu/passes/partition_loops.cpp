// Removes conditions on the loop index from the loop body by splitting the iteration range.
//   for i in [0, n): if 1 <= i: S   =>   for i in [1, n): S
//   for i in lanes [0, n): x[max(i - 1, 0)]
//   =>   (for i in lanes [1, n): x[i - 1]); (for i in [0, 1): x[max(i - 1, 0)])
// The second rewrite applies only to vector loops. Their iterations may run in any order, so both edges share one body.
#include "targets/cpu/passes/partition_loops.h"

#include "ir/build.h"
#include "schedule/interior.h"
#include "schedule/loops.h"

namespace kiln::cpu {
namespace {

using namespace ir;

/// An edge of at most this many iterations is faster as a scalar loop.
constexpr std::int64_t max_scalar_edge_length = 3;

class LoopPartitioner final : public schedule::Walker {
 public:
  using Walker::Walker;

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto* original = stmt.as<For>();
    if (original == nullptr || !is_int(original->step, 1) || !schedule::is_countable(*original)) {
      out.push_back(visit_children(stmt));
      return;
    }
    const For loop = tighten_bounds(*original);
    const auto interior = loop.is_vectorized ? schedule::find_interior(loop, context) : std::nullopt;
    // With inner loops, an edge would take as long as a full vector, whereas masks are cheap.
    if (interior && (interior->has_folded_clamps || !contains<For>(loop.body))) {
      emit_partitioned_loop(loop, *interior, stmt->loc, out);
    } else {
      out.push_back(loop.is_vectorized ? Stmt(loop, stmt->loc) : visit_children(Stmt(loop, stmt->loc)));
    }
  }

  For tighten_bounds(For loop) {
    const auto* branch = loop.body.size() == 1 ? loop.body[0].as<If>() : nullptr;
    if (branch == nullptr || !branch->else_block.empty()) return loop;
    Expr residual_condition = boolean(true);
    Expr begin = loop.begin;
    Expr end = loop.end;
    {
      const schedule::LoopRangeScope loop_scope(ranges, loop);
      for (const Expr& condition : split_conjunction(branch->condition)) {
        const auto threshold = schedule::find_threshold(condition, loop.index, ranges);
        if (!threshold) residual_condition = residual_condition & condition;
        if (threshold && threshold->is_true_above) begin = max(begin, threshold->split_index);
        if (threshold && !threshold->is_true_above) end = min(end, threshold->split_index);
      }
    }
    std::tie(loop.begin, loop.end) = std::pair(ranges.simplify_expr(begin), ranges.simplify_expr(end));
    if (!is_int(residual_condition, 1)) {
      loop.body = {Stmt(If{residual_condition, branch->then_block}, loop.body[0]->loc)};
      return loop;
    }
    loop.body = Block(branch->then_block);
    return tighten_bounds(std::move(loop));
  }

  void emit_partitioned_loop(const For& original_loop, schedule::Interior interior, const SourceLoc& loc, Block& out) {
    For& interior_loop = interior.loop;
    const auto is_short = [&](const Expr& length) {
      return ranges.find_constant_upper_bound(length).value_or(INT64_MAX) <= max_scalar_edge_length;
    };
    For edge_loop = original_loop;
    edge_loop.is_vectorized =
        !is_short(interior_loop.begin - original_loop.begin) || !is_short(original_loop.end - interior_loop.end);
    if (!edge_loop.is_vectorized) edge_loop.kind = LoopKind::Serial;
    for (Expr* bound : {&interior_loop.begin, &interior_loop.end}) {
      const Var bound_var(original_loop.index.name() + (bound == &interior_loop.begin ? "_first" : "_last"),
                          DType::Int64);
      out.emplace_back(Let{bound_var, std::exchange(*bound, bound_var)}, loc);
    }
    out.emplace_back(interior_loop, loc);
    const Var edge_index("edge", DType::Int64);
    const Expr is_head = equal(edge_index, index(0));
    edge_loop.begin = max(select(is_head, original_loop.begin, interior_loop.end), original_loop.begin);
    edge_loop.end = min(select(is_head, interior_loop.begin, original_loop.end), original_loop.end);
    out.emplace_back(For{edge_index, index(interior.has_head ? 0 : 1), index(interior.has_tail ? 2 : 1), index(1),
                         schedule::clone_block({Stmt(edge_loop, loc)}, "")},
                     loc);
  }
};

}  // namespace

Block partition_loops(const Function& function) { return LoopPartitioner(function).rewrite_function(); }

}  // namespace kiln::cpu
