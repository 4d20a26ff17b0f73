// Accumulates in float32 where a loop adds to the same element of a 16-bit array repeatedly.
//   for k: for j: y[j] += x[k, j]   =>   sums[n] = -0.0; (for k: for j: sums[j] += x[k, j])
//                                        for j: if anything was added: y[j] = y[j] + sums[j]
// The loop is the outermost one whose index does not select the element, and that only adds to the array. The indices
// may depend on inner loops whose bounds are invariant in it. Each statement has its own accumulator.
#include "passes/widen_accumulators.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "kiln/array.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr int max_index_size = 64;

/// Returns the operation, in the dtype of `v`, if `stmt` is `y[i] += v` or `y[i] -= v` on 16-bit floats; else null.
const Apply* as_half_update(const Stmt& stmt) {
  const auto* store = stmt.as<Store>();
  if (store == nullptr || !is_half(store->destination.buffer->dtype) || store->destination.mask) return nullptr;
  const auto strip_cast = [](const Expr& expr) {
    return as_op(expr, Op::Cast) != nullptr ? as_op(expr, Op::Cast)->operands[0] : expr;
  };
  const Expr element = make_expr(Load{store->destination, {}});
  const auto* update = strip_cast(store->value).as<Apply>();
  const bool is_sum = update != nullptr && (update->op == Op::Add || update->op == Op::Sub) && !element.is_tile();
  return is_sum && is_float(update->result_dtype) && are_identical(strip_cast(update->operands[0]), element) ? update
                                                                                                             : nullptr;
}

/// Collects the updates of 16-bit arrays in one loop.
class LoopUpdates {
 public:
  struct Update {
    Stmt stmt;
    Access element;                ///< The target, with definitions inside the loop inlined.
    std::vector<For> inner_loops;  ///< The enclosing inner loops, without their bodies.
  };

  explicit LoopUpdates(const Stmt& loop) : loop_effects_(compute_effects(loop)) { collect_updates(loop); }

  /// Returns the updates that accumulate into one element, each with the inner loops that index that element.
  [[nodiscard]] std::vector<Update> find_accumulations() const {
    std::vector<Update> accumulations;
    for (Update update : loop_effects_.has_return ? std::vector<Update>() : updates_) {
      if (other_effects_.may_access(get_root_buffer(update.element.buffer))) continue;
      StorageSet reads;
      for (const Expr& subscript : update.element.indices) reads.merge(compute_effects(subscript).reads);
      std::erase_if(update.inner_loops,
                    [&](const For& inner_loop) { return reads.erase(inner_loop.index.get()) == 0; });
      const auto has_fixed_range = [&](const For& inner_loop) {
        const Expr length = inner_loop.end - inner_loop.begin;
        return is_int(inner_loop.step, 1) && !loop_effects_.may_affect(inner_loop.begin) &&
               !loop_effects_.may_affect(inner_loop.end) && !reads_memory(length);
      };
      if (!has_intersection(reads, loop_effects_.declarations) && !has_intersection(reads, loop_effects_.writes) &&
          std::ssize(update.inner_loops) <= max_rank && std::ranges::all_of(update.inner_loops, has_fixed_range))
        accumulations.push_back(std::move(update));
    }
    return accumulations;
  }

 private:
  void collect_updates(const Stmt& stmt) {
    if (const Apply* update = as_half_update(stmt)) {
      Access element = stmt.as<Store>()->destination;
      other_effects_.add_effects(update->operands[1]);
      for (Expr& subscript : element.indices)
        other_effects_.add_effects(subscript = definitions_.visit_expr(subscript));
      return updates_.push_back({stmt, std::move(element), inner_loops_});
    }
    const Stmt header = remove_nested_stmts(stmt);
    other_effects_.add_effects(header);
    const auto* let = stmt.as<Let>();
    if (let != nullptr && !is_float(let->var.dtype()) && !let->var.is_tile() &&
        !loop_effects_.writes.contains(let->var.get())) {
      if (const Expr value = definitions_.visit_expr(let->value); value->node_count <= max_index_size)
        definitions_.add_replacement(let->var, value);
    }
    const bool is_inner_loop = std::exchange(is_inside_loop_, true) && stmt.as<For>() != nullptr;
    if (is_inner_loop) inner_loops_.push_back(*definitions_.visit_block({header})[0].as<For>());
    for_each_block(stmt, [&](const Block& block) {
      for (const Stmt& child_stmt : block) collect_updates(child_stmt);
    });
    if (is_inner_loop) inner_loops_.pop_back();
  }

  Effects loop_effects_, other_effects_;
  Rewriter definitions_;
  bool is_inside_loop_ = false;
  std::vector<For> inner_loops_;
  std::vector<Update> updates_;
};

class AccumulatorWidener {
 public:
  Block rewrite_block(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      if (const auto it = replacements_.find(stmt.operator->()); it != replacements_.end()) {
        out.push_back(it->second);
        continue;
      }
      const auto* loop = stmt.as<For>();
      const bool is_serial = loop != nullptr ? loop->kind == LoopKind::Serial && loop->binding == Binding::None
                                             : stmt.as<Loop>() != nullptr;
      Block epilogue;
      std::vector<const StmtNode*> replaced_nodes;
      for (const auto& update : is_serial ? LoopUpdates(stmt).find_accumulations() : std::vector<Update>()) {
        if (replacements_.contains(update.stmt.operator->())) continue;
        replacements_.emplace(update.stmt.operator->(), add_accumulator(update, out, epilogue));
        replaced_nodes.push_back(update.stmt.operator->());
      }
      out.push_back(map_blocks(stmt, [&](const Block& child_block) { return rewrite_block(child_block); }));
      append_block(out, epilogue);
      for (const StmtNode* node : replaced_nodes) replacements_.erase(node);
    }
    return out;
  }

 private:
  using Update = LoopUpdates::Update;

  /// Adds the accumulator's initialization to `prologue` and its write-back to `epilogue`. Returns the new update.
  static Stmt add_accumulator(const Update& update, Block& prologue, Block& epilogue) {
    const SourceLoc loc{update.stmt->loc.file, update.stmt->loc.offset};
    const Apply& operation = *as_half_update(update.stmt);
    const DType dtype = get_compute_dtype(operation.result_dtype);
    const Expr neutral_element = get_exact_identity_element(Op::Add, dtype);
    const std::string name = update.element.buffer->name + "_sum";
    const Var variable(name, dtype);
    Access accumulator = make_unchecked_access(make_buffer(name, dtype), {});
    Shape shape;
    for (const For& inner_loop : update.inner_loops) {
      accumulator.indices.push_back(inner_loop.index - inner_loop.begin);
      shape.push_back(max(inner_loop.end - inner_loop.begin, index(0)));
    }
    const Expr sum = shape.empty() ? Expr(variable) : make_expr(Load{accumulator, {}});
    const auto make_loops = [&](const Stmt& innermost_stmt) {
      Block nest{innermost_stmt};
      for (const For& inner_loop : update.inner_loops | std::views::reverse)
        nest = {Stmt(For{inner_loop.index, inner_loop.begin, inner_loop.end, inner_loop.step, std::move(nest)}, loc)};
      return Cloner().visit_block(nest);
    };
    if (shape.empty()) {
      prologue.emplace_back(Let{variable, neutral_element}, loc);
    } else {
      prologue.emplace_back(Allocate{accumulator.buffer, shape, false}, loc);
      append_block(prologue, make_loops(Stmt(Store{accumulator, neutral_element}, loc)));
    }
    const Expr old_value = make_expr(Load{update.element, {}});
    const Stmt write_back(Store{update.element, cast(old_value.dtype(), cast(dtype, old_value) + sum)}, loc);
    append_block(epilogue, make_loops(Stmt(If{differ_in_bits(sum, neutral_element), {write_back}, {}}, loc)));
    const Expr new_value = apply(operation.op, {sum, cast(dtype, operation.operands[1])});
    return shape.empty() ? Stmt(Assign{variable, new_value}, loc) : Stmt(Store{accumulator, new_value}, loc);
  }

  std::unordered_map<const StmtNode*, Stmt> replacements_;
};

}  // namespace

Block widen_accumulators(const Function& function) {
  const bool has_updates = contains(function.body, [](const Stmt& stmt) { return as_half_update(stmt) != nullptr; });
  return has_updates ? AccumulatorWidener().rewrite_block(function.body) : function.body;
}

}  // namespace kiln::passes
