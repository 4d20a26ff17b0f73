#include "targets/vta/nests.h"

#include <algorithm>

#include "analysis/dependences.h"
#include "analysis/linear.h"
#include "ir/build.h"
#include "schedule/loops.h"

namespace kiln::vta {
namespace {

using namespace ir;

bool has_only_stores(const Block& block) {
  return !contains(block, [](const Stmt& stmt) {
    const auto* branch = stmt.as<If>();
    if (branch != nullptr) return reads_memory(branch->condition);
    return stmt.as<For>() == nullptr && stmt.as<ir::Store>() == nullptr;
  });
}

/// Wraps each statement of `body` in a copy of the reorderable `loop`, sinking it into loops that cannot be one
/// instruction.
Block sink_loop(const For& loop, const SourceLoc& loc, const Block& body, const analysis::RangeAnalysis& ranges) {
  Block out;
  for (const Stmt& stmt : body) {
    const auto* inner_loop = stmt.as<For>();
    const auto has_multiple_statements = [](const Stmt& child_stmt) {
      return child_stmt.as<For>() != nullptr && child_stmt.as<For>()->body.size() > 1;
    };
    if (inner_loop != nullptr && !uses_var(inner_loop->begin, loop.index) && !uses_var(inner_loop->end, loop.index) &&
        !uses_var(inner_loop->step, loop.index) &&
        (contains({stmt}, has_multiple_statements) || !is_reorderable(*inner_loop, ranges, true))) {
      out.push_back(
          map_blocks(stmt, [&](const Block& child_block) { return sink_loop(loop, loc, child_block, ranges); }));
      continue;
    }
    For loop_copy = loop;
    loop_copy.body = {stmt};
    append_block(out, Cloner().visit_block({Stmt(loop_copy, loc)}));
  }
  return out;
}

Block distribute_block(const Block& block, const analysis::RangeAnalysis& ranges) {
  Block out;
  for (const Stmt& original : block) {
    const Stmt stmt =
        map_blocks(original, [&](const Block& child_block) { return distribute_block(child_block, ranges); });
    const auto* loop = stmt.as<For>();
    const auto* branch = stmt.as<If>();
    if (branch != nullptr && has_only_stores({stmt})) {
      for (const Stmt& child_stmt : branch->then_block)
        out.emplace_back(If{branch->condition, {child_stmt}, {}}, stmt->loc);
      for (const Stmt& child_stmt : branch->else_block)
        out.emplace_back(If{~branch->condition, {child_stmt}, {}}, stmt->loc);
    } else if (loop != nullptr && has_only_stores({stmt}) && is_reorderable(*loop, ranges, true)) {
      append_block(out, sink_loop(*loop, stmt->loc, loop->body, ranges));
    } else {
      out.push_back(stmt);
    }
  }
  return out;
}

/// Converts a perfect nest to an `OperationNest`, if all its indices and conditions are affine in its loops.
class OperationNestBuilder {
 public:
  explicit OperationNestBuilder(const BufferScopes& scopes) : scopes_(scopes) {}

  std::optional<OperationNest> build_nest(const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>()) {
      const Expr begin = counter_substitution_.visit_expr(loop->begin);
      const Expr step = counter_substitution_.visit_expr(loop->step);
      const Expr iteration_count = compute_trip_count(
          index(0), analysis::to_linear_form(counter_substitution_.visit_expr(loop->end) - begin).to_expr(), step);
      if (depends_on_counters(iteration_count) || depends_on_counters(step)) return std::nullopt;
      nest_.trip_counts.push_back(iteration_count);
      counter_substitution_.add_replacement(loop->index,
                                            begin + counters_.emplace_back("iteration", DType::Int64) * step);
      return build_nest(loop->body[0]);
    }
    if (const auto* branch = stmt.as<If>()) {
      conditions_.push_back(branch->condition);
      return build_nest(branch->then_block[0]);
    }
    const Operation& operation = nest_.operation = classify_store(*stmt.as<ir::Store>(), scopes_);
    nest_.loc = stmt->loc;
    conditions_.push_back(operation.target.mask);
    for (const Expr& condition : conditions_) add_bounds(condition, nest_.guards);
    if (operation.source) add_bounds(operation.source->mask, nest_.masks);
    for (const auto& access : {std::optional(operation.target), operation.source, operation.weights}) {
      if (!access) continue;
      auto& indices = nest_.indices.emplace_back();
      for (const Expr& subscript : access->indices)
        indices.push_back(to_affine(counter_substitution_.visit_expr(subscript)));
    }
    is_linear_ &= !operation.immediate || !depends_on_counters(counter_substitution_.visit_expr(operation.immediate));
    if (operation.immediate) nest_.operation.immediate = counter_substitution_.visit_expr(operation.immediate);
    return is_linear_ ? std::optional(nest_) : std::nullopt;
  }

 private:
  [[nodiscard]] bool depends_on_counters(const Expr& expr) const {
    return std::ranges::any_of(counters_, [&](const Var& counter) { return uses_var(expr, counter); });
  }

  AffineExpr to_affine(const Expr& expr) {
    AffineExpr affine_expr{expr};
    for (const Var& counter : counters_) {
      affine_expr.strides.push_back(analysis::compute_stride(expr, counter));
      is_linear_ &= affine_expr.strides.back() && !depends_on_counters(affine_expr.strides.back());
      affine_expr.base = substitute_var(affine_expr.base, counter, index(0));
    }
    return affine_expr;
  }

  void add_bounds(const Expr& condition, std::vector<AffineExpr>& bounds) {
    for (const Expr& conjunct :
         condition ? split_conjunction(counter_substitution_.visit_expr(condition)) : std::vector<Expr>()) {
      const Apply* negation = as_op(conjunct, Op::Not);
      if (!depends_on_counters(conjunct)) {
        bounds.push_back(to_affine(select(conjunct, index(0), index(-1))));
      } else if (const Expr slack = analysis::compute_slack(negation != nullptr ? negation->operands[0] : conjunct)) {
        bounds.push_back(to_affine(negation != nullptr ? index(-1) - slack : slack));
        is_linear_ &=
            std::ranges::count_if(bounds.back().strides, [](const Expr& stride) { return !is_int(stride, 0); }) <= 1;
      } else {
        is_linear_ = false;
      }
    }
  }

  const BufferScopes& scopes_;
  OperationNest nest_;
  Rewriter counter_substitution_;
  std::vector<Var> counters_;
  std::vector<Expr> conditions_;
  bool is_linear_ = true;
};

class NestFinder {
 public:
  explicit NestFinder(const Function& function)
      : scopes_(function.body), ranges_(function), written_buffers_(compute_effects(function.body).writes) {
    walk_preorder(function.body, [&](const Stmt& stmt) {
      if (const auto* array = stmt.as<Allocate>()) written_buffers_.insert(array->buffer.get());
    });
  }

  /// Records the nests in `stmt`, and returns whether `stmt` is itself a single nest.
  bool collect_nests(const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    const auto* branch = stmt.as<If>();
    const auto* store = stmt.as<ir::Store>();
    check_host_work(stmt, store);
    std::vector<const Stmt*> children;
    bool is_perfect = store != nullptr || loop != nullptr || (branch != nullptr && branch->else_block.empty());
    for_each_block(stmt, [&](const Block& block) {
      for (const Stmt& child_stmt : block) is_perfect &= collect_nests(child_stmt), children.push_back(&child_stmt);
    });
    if (!is_perfect || (store == nullptr && children.size() != 1) ||
        (loop != nullptr && !is_reorderable(*loop, ranges_, true)))
      return false;
    auto nest = OperationNestBuilder(scopes_).build_nest(stmt);
    if (!nest) return false;
    if (store == nullptr) nests.erase(children[0]->operator->());
    nests.emplace(stmt.operator->(), *std::move(nest));
    return true;
  }

  NestMap nests;

 private:
  /// Rejects `stmt` if its indices or control flow cannot be evaluated by the host before the stream starts.
  void check_host_work(const Stmt& stmt, const ir::Store* store) const {
    if (stmt.as<Atomic>() != nullptr) throw_error(stmt->loc, "unsupported-operation", "VTA has no atomics");
    const auto check_operand = [&](const Expr& operand) {
      walk_preorder(operand, [&](const Expr& subexpr) {
        const auto* load = subexpr.as<ir::Load>();
        if (subexpr.is_tile() || subexpr.as<Call>() != nullptr)
          throw_error(stmt->loc, "unsupported-operation", "VTA cannot sort or print a tile");
        if (load == nullptr || !written_buffers_.contains(get_root_buffer(load->source.buffer))) return;
        throw_error(
            stmt->loc, "unsupported-operation",
            R"(VTA has no scalar unit, so no variable, index or condition can read `{}`; keep results in a tensor of the scope "acc")",
            load->source.buffer->name);
      });
    };
    if (store == nullptr) return for_each_operand(stmt, check_operand);
    const Operation operation = classify_store(*store, scopes_);
    for (const auto& access : {std::optional(operation.target), operation.source, operation.weights}) {
      if (access) std::ranges::for_each(access->indices, check_operand);
      if (access && access->mask) check_operand(access->mask);
    }
  }

  BufferScopes scopes_;
  analysis::RangeAnalysis ranges_;
  StorageSet written_buffers_;
};

}  // namespace

bool is_reorderable(const For& loop, const analysis::RangeAnalysis& ranges, bool may_reduce) {
  if (!schedule::is_countable(loop)) return false;
  const analysis::LoopDependences dependences(loop, ranges);
  return !dependences.find_dependence({analysis::IterationOrder::Earlier}) &&
         (may_reduce || dependences.find_reductions().empty());
}

Block distribute_loops(const Function& function) {
  return distribute_block(function.body, analysis::RangeAnalysis(function));
}

NestMap find_nests(const Function& function) {
  NestFinder finder(function);
  for (const Stmt& stmt : function.body) finder.collect_nests(stmt);
  return std::move(finder.nests);
}

}  // namespace kiln::vta
