#include "analysis/uses.h"

#include <algorithm>

#include "analysis/updates.h"
#include "ir/build.h"
#include "ir/operands.h"
#include "ir/traverse.h"
#include "support/overloaded.h"

namespace kiln::analysis {
namespace {

using namespace ir;

constexpr int max_inlined_node_count = 64;

class UseCollector {
 public:
  explicit UseCollector(const For& loop) : effects_(compute_effects(loop.body)) { visit_loop(loop); }

  std::vector<Use> uses;

 private:
  void add_use(Use use, const SourceLoc& loc) {
    if (use.storage_id != nullptr && !effects_.writes.contains(use.storage_id)) return;
    for (Use::IndexRange& axis : use.index_ranges)
      axis = {inline_definitions(axis.first), inline_definitions(axis.count)};
    use.loc = loc.file ? loc : loc_;
    use.loops = loops_;
    use.conditions.insert(use.conditions.end(), conditions_.begin(), conditions_.end());
    use.loop_conditions = loop_conditions_;
    use.declaration_depth = declaration_depths_[use.storage_id];
    use.stmt_index = stmt_index_;
    uses.push_back(std::move(use));
  }

  Expr inline_definitions(const Expr& expr) { return expr && !expr.is_tile() ? definitions_.visit_expr(expr) : Expr(); }

  static Use make_use(const Expr& var) { return {.storage_id = var.get(), .name = var.as<Variable>()->name}; }
  static Use make_use(const Buffer& buffer) {
    return {.storage_id = get_root_buffer(buffer), .buffer = buffer, .name = buffer->name};
  }

  void add_use(const Access& access, bool is_write, std::optional<Op> update_op = {}, bool is_atomic = false) {
    Use use = make_use(access.buffer);
    for (const Expr& index_expr : access.indices) use.index_ranges.push_back({index_expr});
    if (access.mask) use.conditions.push_back(inline_definitions(access.mask));
    std::tie(use.is_write, use.update_op, use.is_atomic) = std::tuple(is_write, update_op, is_atomic);
    add_use(std::move(use), access.loc);
  }

  void add_use(const Region& region, const std::vector<Expr>& offsets, const Shape& tile_shape, bool is_write) {
    Use use = make_use(region.buffer);
    for (const Expr& origin : region.strided_slice.origin) use.index_ranges.push_back({origin});
    for (std::size_t i = 0; i < region.strided_slice.axes.size(); ++i) {
      const auto& [source, step, extent] = region.strided_slice.axes[i];
      if (!source) continue;
      Use::IndexRange& axis = use.index_ranges[*source];
      axis = offsets.empty() ? Use::IndexRange{axis.first, extent}
                             : Use::IndexRange{axis.first + offsets[i], tile_shape[i]};
      if (!is_int(step, 1)) axis = {};
    }
    use.is_write = is_write;
    add_use(std::move(use), region.loc);
  }

  void add_reads(const Expr& expr) {
    walk_preorder(expr, [&](const Expr& subexpr) {
      if (subexpr.as<Variable>() != nullptr) add_use(make_use(subexpr), loc_);
      if (const auto* load = subexpr.as<Load>()) add_use(load->source, false);
      if (const auto* copy = subexpr.as<CopyIn>()) add_use(copy->source, copy->offsets, copy->shape, false);
    });
  }

  void visit_loop(const For& loop) {
    const std::size_t outer_condition_count = conditions_.size();
    const Expr begin = inline_definitions(loop.begin);
    const Expr end = inline_definitions(loop.end);
    const Expr step = inline_definitions(loop.step);
    const Expr ascending_range = (begin <= loop.index) & (loop.index < end);
    const Expr descending_range = (loop.index <= begin) & (end < loop.index);
    conditions_.push_back(((index(0) < step) & ascending_range) | ((step < index(0)) & descending_range));
    if (!is_int(step, 1)) conditions_.push_back(equal((loop.index - begin) % apply(Op::Abs, {step}), index(0)));
    loop_conditions_.push_back(conditions_[outer_condition_count]);
    loops_.push_back(&loop);
    visit_block(loop.body, loops_.size() == 1);
    loops_.pop_back();
    loop_conditions_.pop_back();
    conditions_.resize(outer_condition_count);
  }

  void visit_guarded_block(const Expr& condition, const Block& block) {
    conditions_.push_back(condition);
    visit_block(block);
    conditions_.pop_back();
  }

  [[nodiscard]] std::optional<Op> get_update_op(const Atomic& node) const {
    constexpr Op operations[] = {Op::Add, Op::Max, Op::Min};
    if (node.op >= AtomicOp::Exchange || effects_.reads.contains(node.old_value.get())) return std::nullopt;
    return operations[static_cast<int>(node.op)];
  }

  void visit_block(const Block& block, bool is_outermost = false) {
    for (const Stmt& stmt : block) {
      if (is_outermost) stmt_index_ = &stmt - block.data();
      loc_ = stmt->loc;
      const std::optional<Update> update = match_update(stmt);
      const std::optional<Op> op = update ? std::optional(update->op) : std::nullopt;
      if (update) {
        add_reads(update->operand);
        for_each_field<Access>(stmt->kind, [&](const Access& access) {
          for_each_field<Expr>(access, [&](const Expr& operand) { add_reads(operand); });
        });
      } else {
        for_each_operand(stmt, [&](const Expr& operand) { add_reads(operand); });
      }
      match(
          stmt->kind, [&](const Let& node) { define_var(node); },
          [&](const Assign& node) {
            Use use = make_use(node.var);
            std::tie(use.is_write, use.update_op) = std::pair(true, op);
            add_use(std::move(use), loc_);
          },
          [&](const Allocate& node) { declaration_depths_[node.buffer.get()] = loops_.size(); },
          [&](const Store& node) { add_use(node.destination, true, op); },
          [&](const CopyOut& node) { add_use(node.destination, node.offsets, node.value.shape(), true); },
          [&](const Atomic& node) { add_use(node.destination, true, get_update_op(node), true); },
          [&](const For& node) { visit_loop(node); }, [&](const Loop& node) { visit_guarded_block({}, node.body); },
          [&](const If& node) {
            visit_guarded_block(inline_definitions(node.condition), node.then_block);
            visit_guarded_block(inline_definitions(~node.condition), node.else_block);
          },
          [&](const OneOf<Print, Invoke> auto&) {
            add_use(Use{.storage_id = nullptr, .name = "the printed output", .is_write = true}, loc_);
          },
          [](const OneOf<Alias, Jump, Assert, Evaluate> auto&) {});
    }
  }

  void define_var(const Let& node) {
    declaration_depths_[node.var.get()] = loops_.size();
    const bool is_index = node.var.dtype() == DType::Int64 || node.var.dtype() == DType::Bool;
    if (!is_index || node.var.is_tile() || effects_.writes.contains(node.var.get())) return;
    if (const Expr value = inline_definitions(node.value); value->node_count <= max_inlined_node_count)
      definitions_.add_replacement(node.var, value);
  }

  Effects effects_;
  Rewriter definitions_;
  std::unordered_map<StorageId, std::size_t> declaration_depths_;
  std::vector<const For*> loops_;
  std::vector<Expr> conditions_, loop_conditions_;
  std::size_t stmt_index_ = 0;
  SourceLoc loc_;
};

}  // namespace

std::vector<Use> collect_uses(const For& loop) { return UseCollector(loop).uses; }

}  // namespace kiln::analysis
