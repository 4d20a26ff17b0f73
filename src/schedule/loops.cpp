#include "schedule/loops.h"

#include "analysis/accesses.h"
#include "ir/build.h"

namespace kiln::schedule {
namespace {

using namespace ir;

struct BlockCloner final : Cloner {
  std::string suffix;

  void clone_buffer(Buffer& buffer) {
    const Buffer original_buffer = std::exchange(buffer, make_buffer(buffer->name, buffer->dtype, buffer->base));
    add_replacement(original_buffer, buffer);
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    SourceLoc loc = stmt->loc;
    if (loc.label) loc.label = std::make_shared<const std::string>(*loc.label + suffix);
    if (const auto* loop = stmt.as<For>()) index_ = loop->index;
    StmtKind kind = rebuild_node(stmt)->kind;
    if (auto* loop = std::get_if<For>(&kind); loop != nullptr && !loop->label.empty()) loop->label += suffix;
    if (auto* allocate = std::get_if<Allocate>(&kind)) clone_buffer(allocate->buffer);
    if (auto* alias = std::get_if<Alias>(&kind)) {
      clone_buffer(alias->buffer);
      add_replacement(stmt.as<Alias>()->buffer, alias->buffer);
    }
    out.emplace_back(std::move(kind), std::move(loc));
  }

 protected:
  Var declare_var(const Var& var) override {
    if (var.get() != index_.get()) return Cloner::declare_var(var);
    Var renamed_var(var.name() + suffix, var.dtype());
    add_replacement(var, renamed_var);
    return renamed_var;
  }

 private:
  Var index_;
};

}  // namespace

const std::string& get_loop_name(const For& loop) { return loop.label.empty() ? loop.index.name() : loop.label; }

std::string describe_loop(const For& loop) { return fmt::format("loop `{}`", get_loop_name(loop)); }

Expr compute_loop_trip_count(const For& loop, const analysis::RangeAnalysis& ranges) {
  // `end` is clamped, since `end - begin` could overflow for an empty range.
  const Expr end = select(index(0) < loop.step, max(loop.end, loop.begin), min(loop.end, loop.begin));
  return ranges.simplify_expr(is_int(loop.step, 1) ? end - loop.begin : compute_trip_count(loop.begin, end, loop.step));
}

bool is_countable(const For& loop) {
  const Effects body_effects = compute_effects(loop.body);
  return !body_effects.has_jump() && !contains<Invoke>(loop.body) && !body_effects.may_affect(loop.begin) &&
         !body_effects.may_affect(loop.end) && !body_effects.may_affect(loop.step);
}

void require_countable(const Stmt& loop, std::string_view action) {
  if (is_countable(as_loop(loop))) return;
  if (contains<Invoke>(as_loop(loop).body))
    reject(loop->loc, action, describe_loop(as_loop(loop)) + " contains a thread operation or calls linked code");
  reject(loop->loc, action,
         describe_loop(as_loop(loop)) +
             (compute_effects(as_loop(loop).body).has_jump()
                  ? " is exited by `break`, `continue` or `return`; guard the remaining statements with an `if` instead"
                  : " modifies a value that its bounds depend on"));
}

Block instantiate_body(const For& loop, const Expr& iteration) {
  Rewriter rewriter;
  rewriter.add_replacement(loop.index, loop.begin + iteration * loop.step);
  return rewriter.visit_block(loop.body);
}

For normalize_loop(const For& loop, const analysis::RangeAnalysis& ranges) {
  For normalized_loop = loop;
  std::tie(normalized_loop.begin, normalized_loop.end, normalized_loop.step) =
      std::tuple(index(0), compute_loop_trip_count(loop, ranges), index(1));
  normalized_loop.body = instantiate_body(loop, loop.index);
  return normalized_loop;
}

Block clone_block(const Block& block, const std::string& suffix) {
  BlockCloner cloner;
  cloner.suffix = suffix;
  return cloner.visit_block(block);
}

bool has_annotated_loop(const Block& block) {
  return contains(block, [](const Stmt& stmt) {
    return stmt.as<For>() != nullptr && (as_loop(stmt).is_vectorized || as_loop(stmt).binding != Binding::None);
  });
}

bool has_tiles(const Block& block) {
  bool has_tile_operation = contains<CopyOut>(block);
  walk_exprs(block, [&](const Expr& expr) { has_tile_operation |= expr.is_tile(); });
  return has_tile_operation;
}

bool is_accumulation_loop(const Var& index, const Block& body) {
  const Effects body_effects = compute_effects(body);
  StorageSet varying_values{index.get()};
  walk_preorder(body, [&](const Stmt& stmt) {
    const auto* let = stmt.as<Let>();
    if (let != nullptr && (body_effects.writes.contains(let->var.get()) || reads_any(let->value, varying_values)))
      varying_values.insert(let->var.get());
  });
  bool has_invariant_targets = !contains<CopyOut>(body);
  analysis::for_each_access(body, [&](const Access& access, bool is_write) {
    if (!is_write || body_effects.declarations.contains(access.buffer.get())) return;
    for (const Expr& subscript : access.indices) has_invariant_targets &= !reads_any(subscript, varying_values);
  });
  return has_invariant_targets;
}

LoopRangeScope::LoopRangeScope(analysis::RangeAnalysis& ranges, const For& loop)
    : ranges_(ranges), checkpoint_(ranges.get_checkpoint()) {
  ranges.record_assignments(loop.body);
  ranges.enter_loop(loop);
  for (const Stmt& stmt : loop.body) {
    if (const auto* let = stmt.as<Let>()) ranges.define_var(let->var, let->value);
  }
}

Expr find_execution_condition(const Block& block, const Effects& loop_effects,
                              const std::function<bool(const Stmt&)>& is_target,
                              const std::function<bool(const Stmt&, const Block&)>& may_enter) {
  for (const Stmt& stmt : block) {
    if (is_target(stmt)) return boolean(true);
    if (compute_effects(stmt).has_jump()) break;
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || !is_int(loop->step, 1) || loop_effects.may_affect(loop->begin) ||
        loop_effects.may_affect(loop->end) || (may_enter && !may_enter(stmt, block)))
      continue;
    if (const Expr inner_condition = find_execution_condition(loop->body, loop_effects, is_target, may_enter))
      return (loop->begin < loop->end) & inner_condition;
  }
  return {};
}

}  // namespace kiln::schedule
