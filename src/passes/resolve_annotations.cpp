// Converts the schedule's annotations on each loop into properties that later passes rely on: the loop kind and the
// vector flag. An annotation that is illegal for these arguments is dropped, which is always correct.
#include "passes/resolve_annotations.h"

#include <algorithm>

#include "analysis/updates.h"
#include "ir/build.h"
#include "passes/parallelize_reductions.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::passes {
namespace {

using namespace ir;
using analysis::Reduction;

/// Rewrites each reduction update in a vector loop into the canonical form that `widen` expects.
struct UpdateCanonicalizer final : Rewriter {
  StorageSet reduction_targets;

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* assign = stmt.as<Assign>();
    const auto* store = stmt.as<Store>();
    if (assign != nullptr && reduction_targets.contains(assign->var.get())) {
      const auto [op, operand] = *analysis::match_update(stmt);
      out.emplace_back(Assign{assign->var, apply(op, {assign->var, operand})}, stmt->loc);
    } else if (store != nullptr && reduction_targets.contains(get_root_buffer(store->destination.buffer))) {
      // A value that is bound to a variable is computed for all lanes at once.
      const auto bind_to_variable = [&](const Expr& value, const std::string& name) {
        const Var var(name, value.dtype());
        out.emplace_back(Let{var, value}, stmt->loc);
        return var;
      };
      const auto [op, operand] = *analysis::match_update(stmt);
      const Expr update_operand = bind_to_variable(operand, "operand");
      Access target = store->destination;
      for (Expr& subscript : target.indices) subscript = bind_to_variable(subscript, "index");
      out.emplace_back(Store{.destination = target,
                             .value = apply(op, {make_expr(Load{target, {}}), update_operand}),
                             .has_lane_conflicts = true},
                       stmt->loc);
    } else {
      out.push_back(map_blocks(stmt, [&](const Block& child_block) { return visit_block(child_block); }));
    }
  }
};

bool assigns_only_variables(const For& loop, const StorageSet& variables) {
  return std::ranges::all_of(find_assigned_outer_vars(loop.body),
                             [&](const Var& var) { return variables.contains(var.get()); });
}

/// Returns the reductions of `loop`, or nullopt if the legality test `check` rejects its annotation.
template <class LegalityCheck>
std::optional<std::vector<Reduction>> find_legal_reductions(const LegalityCheck& check,
                                                            const schedule::Context& context, const Stmt& loop) {
  auto reductions = schedule::try_primitive([&] { return check(context, loop); });
  StorageSet reduction_targets;
  for (const Reduction& reduction : reductions.value_or(std::vector<Reduction>()))
    reduction_targets.insert(reduction.storage_id);
  // A variable that only one iteration assigns has no dependence, but still cannot be distributed.
  return assigns_only_variables(schedule::as_loop(loop), reduction_targets) ? reductions : std::nullopt;
}

class AnnotationResolver final : public schedule::Walker {
 public:
  AnnotationResolver(const Function& function, int thread_count) : Walker(function), thread_count_(thread_count) {}

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    if (stmt.as<For>() == nullptr) {
      out.push_back(visit_children(stmt));
      return;
    }
    For loop = *stmt.as<For>();
    const auto vector_reductions =
        loop.is_vectorized ? find_legal_reductions(schedule::check_vectorize, context, stmt) : std::nullopt;
    const auto parallel_reductions =
        loop.binding != Binding::None ? find_parallel_reductions(context, stmt) : std::nullopt;
    const auto& reductions = vector_reductions ? vector_reductions : parallel_reductions;
    if (reductions) loop.kind = reductions->empty() ? LoopKind::Independent : LoopKind::Serial;
    if (loop.kind == LoopKind::Independent && !can_run_independently(loop)) loop.kind = LoopKind::Serial;
    const bool is_parallel = loop.kind == LoopKind::Independent;
    if ((is_parallel || reductions) && !is_int(loop.step, 1)) loop = schedule::normalize_loop(loop, ranges);
    std::tie(loop.is_vectorized, loop.binding) = std::pair(vector_reductions.has_value(), Binding::None);

    const int saved_thread_count = thread_count_;
    const bool is_parallel_reduction = saved_thread_count > 1 && parallel_reductions && !parallel_reductions->empty();
    if (is_parallel || is_parallel_reduction || loop.is_vectorized || loop.kind == LoopKind::Overlapping)
      thread_count_ = 1;
    loop = *visit_children(Stmt(loop)).as<For>();
    thread_count_ = saved_thread_count;
    if (vector_reductions && !vector_reductions->empty()) {
      UpdateCanonicalizer canonicalizer;
      for (const Reduction& reduction : *vector_reductions)
        canonicalizer.reduction_targets.insert(reduction.storage_id);
      loop.body = canonicalizer.visit_block(loop.body);
      if (std::ranges::none_of(*vector_reductions,
                               [](const Reduction& reduction) { return reduction.buffer != nullptr; }))
        loop.kind = LoopKind::Reduction;
    }
    const Stmt resolved_loop(std::move(loop), stmt->loc);
    append_block(out, is_parallel_reduction
                          ? parallelize_reductions(context, resolved_loop, *parallel_reductions, saved_thread_count)
                          : Block{resolved_loop});
  }

  int thread_count_;
};

}  // namespace

std::optional<std::vector<Reduction>> find_parallel_reductions(const schedule::Context& context, const Stmt& loop) {
  return find_legal_reductions(schedule::check_parallelize, context, loop);
}

bool can_run_independently(const For& loop) {
  return schedule::is_countable(loop) && !compute_effects(loop.body).has_io && assigns_only_variables(loop, {});
}

Block resolve_annotations(const Function& function, int thread_count) {
  return AnnotationResolver(function, thread_count).rewrite_function();
}

}  // namespace kiln::passes
