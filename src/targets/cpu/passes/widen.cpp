// A uniform value stays a scalar. A value with a constant stride stays a ramp, so that accesses through it are
// recognized as contiguous. Under divergent control flow, an execution mask selects the running lanes. Masked code runs
// only if some lane is active, unless it can be speculated, so uniform values need no mask.
#include "targets/cpu/passes/widen.h"

#include <utility>
#include "analysis/updates.h"
#include "analysis/work.h"
#include "ir/build.h"
#include "ir/operands.h"
#include "ir/traverse.h"
#include "support/overloaded.h"

namespace kiln::cpu {
namespace {

using namespace ir;

constexpr int max_speculated_cost = 24;
constexpr int max_inline_mask_size = 12;

class VectorWidener final : public Rewriter {
 public:
  VectorWidener(const Effects& effects, const LaneContext& lanes)
      : effects_(effects), lanes_(lanes), shape_{index(lanes.lane_count)} {
    add_replacement(lanes.index, make_expr(Ramp{lanes.first_index, index(1), shape_[0]}));
  }

  Expr visit_expr(const Expr& original) override {
    if (const auto it = lanes_.known_conditions.find(original); it != lanes_.known_conditions.end()) return it->second;
    if (const auto* load = original.as<Load>()) {
      const Expr fill_value = visit_expr(load->masked_value ? load->masked_value : constant(original.dtype(), 0));
      const Access source = widen_access(load->source, fill_value.is_tile());
      return make_expr(Load{source, source.mask ? fill_value : Expr()});
    }
    const Expr result = rebuild_node(original);
    const auto* node = result.as<Apply>();
    if (const Expr scalar = get_splat_value(result)) return scalar;
    if (node == nullptr || node->operands.size() != 2) return result;
    if (node->op == Op::And && node->result_dtype == DType::Bool)
      return intersect_masks(node->operands[0], node->operands[1]);
    const Expr folded_ramp = fold_ramp_operation(*node);
    return folded_ramp ? folded_ramp : result;
  }

  Block visit_block(const Block& stmts) override {
    Block out;
    for (auto it = stmts.begin(); it != stmts.end();) {
      visit_stmt(*it, out);
      const bool may_break = compute_effects(*it++).has_break;
      if (!may_break || it == stmts.end()) continue;
      out.emplace_back(If{is_any_lane_active(execution_mask_), visit_block(Block(it, stmts.end()))});
      break;
    }
    return out;
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    Block* outer_block = std::exchange(out_, &out);
    loc_ = stmt->loc;
    match(
        stmt->kind,
        [&](const OneOf<Let, Assign, Store, Assert, If, For, Loop, Jump, Evaluate> auto& node) { widen_stmt(node); },
        [&](const auto&) { out.push_back(rebuild_node(stmt)); });
    out_ = outer_block;
  }

 protected:
  Var declare_var(const Var& var) override {
    Var fresh_var(var.name(), var.dtype());
    add_replacement(var, fresh_var);
    return fresh_var;
  }

 private:
  [[nodiscard]] Expr broadcast_to_vector(const Expr& value) const {
    return value.is_tile() ? value : splat(value, shape_);
  }

  void emit_stmt(StmtKind kind) { out_->emplace_back(std::move(kind), loc_); }

  Expr bind_to_variable(const Expr& value, const std::string& name) {
    const Var var(name, value.dtype(), value.shape());
    emit_stmt(Let{var, value});
    return var;
  }

  /// Returns the lanes of `mask` that are within the loop's range, or null for all lanes.
  [[nodiscard]] Expr get_active_mask(const Expr& mask) const {
    return mask && lanes_.active_mask ? intersect_masks(mask, lanes_.active_mask)
                                      : conjoin_optional(mask, lanes_.active_mask);
  }
  [[nodiscard]] Expr is_any_lane_active(const Expr& mask) const { return reduce(Op::Or, get_active_mask(mask), {0}); }

  void widen_stmt(const Let& let) {
    const bool is_assigned = effects_.writes.contains(let.var.get());
    const Expr value = is_assigned ? broadcast_to_vector(visit_expr(let.value)) : visit_expr(let.value);
    add_replacement(let.var, is_assigned || (value.as<Ramp>() == nullptr && value->node_count > 1) ||
                                     reads_any(let.value, effects_.writes)
                                 ? bind_to_variable(value, let.var.name())
                                 : value);
    declaration_masks_[let.var.get()] = execution_mask_;
  }

  void widen_stmt(const Store& store) {
    if (!store.has_lane_conflicts) {
      const Access target = widen_access(store.destination, true);
      if (!is_int(target.mask, 0))
        emit_stmt(Store{target, broadcast_to_vector(visit_expr(store.value)), store.is_streaming});
      return;
    }
    const Expr mask =
        get_active_mask(execution_mask_) ? bind_to_variable(get_active_mask(execution_mask_), "mask") : Expr();
    for (int i = 0; i < lanes_.lane_count; ++i) {
      Rewriter lane_rewriter;
      walk_exprs({store}, [&](const Expr& subexpr) {
        if (subexpr.as<Variable>() != nullptr)
          lane_rewriter.add_replacement(subexpr, extract_lane(visit_expr(subexpr), i));
      });
      const Block lane_store = lane_rewriter.visit_block({Stmt(store, loc_)});
      append_block(*out_, mask ? Block{Stmt(If{extract_lane(mask, i), lane_store}, loc_)} : lane_store);
    }
  }

  void widen_stmt(const Assert& assertion) {
    Assert wide_node = *rebuild_node(assertion).as<Assert>();
    if (is_int(wide_node.condition, 1)) return;
    if (const Expr mask = get_active_mask(execution_mask_); mask && wide_node.condition.is_tile())
      wide_node.condition = wide_node.condition | ~mask;
    if (!wide_node.condition.is_tile()) wide_node.message = extract_first_lane(assertion.message);
    emit_stmt(std::move(wide_node));
  }

  /// Emits one prefetch for each cache line that the vector covers.
  void widen_stmt(const Evaluate& prefetch) {
    Call call = *prefetch.call.as<Call>();
    const Access& address = call.operands[0].as<Address>()->access;
    const Buffer buffer = address.buffer;
    const int elements_per_line = 64 / get_dtype_size(buffer->dtype);
    add_replacement(lanes_.index, lanes_.first_index);
    const Expr first_offset = extract_lane(visit_expr(address.indices[0]), 0);
    add_replacement(lanes_.index, make_expr(Ramp{lanes_.first_index, index(1), shape_[0]}));
    for (int i = (elements_per_line - (lanes_.lane_offset % elements_per_line)) % elements_per_line;
         i < lanes_.lane_count; i += elements_per_line) {
      call.operands[0] = make_expr(Address{make_unchecked_access(buffer, {first_offset + index(i)})});
      emit_stmt(Evaluate{make_expr(call)});
    }
  }

  void widen_stmt(const If& branch) {
    const Expr condition = visit_expr(branch.condition);
    if (!condition.is_tile()) {
      emit_stmt(If{condition, visit_block(branch.then_block), visit_block(branch.else_block)});
      return;
    }
    const Expr branch_mask = bind_to_variable(condition, "branch_mask");
    const Expr outer_mask = execution_mask_;
    for (const Block* branch_body : {&branch.then_block, &branch.else_block}) {
      execution_mask_ = conjoin_optional(outer_mask, branch_body == &branch.then_block ? branch_mask : ~branch_mask);
      // Every statement repeats the mask, which grows along an `elif` chain, so bind it unless a `break` changes it.
      if (execution_mask_->node_count > max_inline_mask_size && !branch_body->empty() &&
          !compute_effects(*branch_body).has_break)
        execution_mask_ = bind_to_variable(execution_mask_, "execution_mask");
      const Block body = visit_block(*branch_body);
      append_block(*out_,
                   can_speculate(body) ? body : Block{Stmt(If{is_any_lane_active(execution_mask_), body}, loc_)});
    }
    execution_mask_ = outer_mask;
  }

  /// Returns whether `body` is safe to run with no active lane and is cheaper than a branch around it.
  static bool can_speculate(const Block& body) {
    bool is_speculatable = analysis::estimate_instruction_count(body) <= max_speculated_cost &&
                           !contains<Assert>(body) && !contains<For>(body) && !contains<Loop>(body);
    walk_exprs(body, [&](const Expr& expr) { is_speculatable &= expr.is_tile() || expr.as<Load>() == nullptr; });
    return is_speculatable;
  }

  void widen_stmt(const For& loop) {
    For wide_node = loop;
    for (Expr* bound : {&wide_node.begin, &wide_node.end, &wide_node.step}) *bound = visit_expr(*bound);
    if (!wide_node.begin.is_tile() && !wide_node.end.is_tile() && !wide_node.step.is_tile()) {
      wide_node.index = declare_var(loop.index);
      wide_node.body =
          compute_effects(loop.body).has_break ? widen_divergent_loop_body(loop.body, {}) : visit_block(loop.body);
      emit_stmt(std::move(wide_node));
      return;
    }
    // All lanes use one iteration counter, so that the index stays a ramp if its initial value is a ramp.
    const auto bind_loop_bound = [&](const Expr& bound, const std::string& name) {
      const Var scalar(name, DType::Int64);
      widen_stmt(Let{scalar, bound});
      return scalar;
    };
    const Expr begin = bind_loop_bound(loop.begin, "begin");
    const Expr step = bind_loop_bound(loop.step, "step");
    const Expr iteration_count = visit_expr(bind_loop_bound(
        compute_trip_count(begin, select(index(0) < step, max(loop.end, begin), min(loop.end, begin)), step),
        "trip_count"));
    const Var iteration("iteration", DType::Int64);
    add_replacement(loop.index, visit_expr(begin + iteration * step));
    const Block body = widen_divergent_loop_body(loop.body, iteration < iteration_count);
    emit_stmt(For{iteration, index(0), index(INT64_MAX), index(1), body});
  }

  void widen_stmt(const Loop& loop) { emit_stmt(Loop{widen_divergent_loop_body(loop.body, {})}); }

  /// Widens the `body` of a loop that lanes exit individually, by `break` or when the optional `condition` is false.
  Block widen_divergent_loop_body(const Block& body, const Expr& condition) {
    const Var loop_mask("loop_mask", DType::Bool, shape_);
    emit_stmt(Let{loop_mask, broadcast_to_vector(execution_mask_ ? execution_mask_ : boolean(true))});
    const auto outer_masks = std::pair(std::exchange(execution_mask_, loop_mask), std::exchange(loop_mask_, loop_mask));
    Block wide_body;
    if (condition) wide_body.emplace_back(Assign{loop_mask, loop_mask & condition});
    wide_body.emplace_back(If{~is_any_lane_active(loop_mask), {Jump::Break}});
    append_block(wide_body, visit_block(body));
    std::tie(execution_mask_, loop_mask_) = outer_masks;
    return wide_body;
  }

  void widen_stmt(Jump /*only_break*/) { emit_stmt(Assign{loop_mask_, loop_mask_ & ~execution_mask_}); }

  Message extract_first_lane(Message message) {
    for (Expr& value : message.values) value = extract_lane(visit_expr(value), 0);
    return message;
  }

  static Expr extract_lane(const Expr& value, int lane_index) {
    if (const auto* ramp = value.as<Ramp>()) return ramp->base + ramp->step * index(lane_index);
    return value.is_tile() ? make_expr(Slice{value, {{index(lane_index)}, {}}}) : value;
  }

  Access widen_access(Access access, bool force_vector = false) {
    Expr& offset = access.indices[0] = visit_expr(access.indices[0]);
    if (access.mask) access.mask = visit_expr(access.mask);
    if (is_int(access.mask, 1)) access.mask = {};
    if (is_int(access.mask, 0)) return make_masked_off_access(access);
    if (!offset.is_tile() && !force_vector && !(access.mask && access.mask.is_tile())) return access;
    if (!offset.is_tile()) offset = make_expr(Ramp{offset, index(0), shape_[0]});
    if (execution_mask_) access.mask = conjoin_optional(access.mask, execution_mask_);
    if (lanes_.active_mask && !access.is_padded)
      access.mask = access.mask ? intersect_masks(access.mask, lanes_.active_mask) : lanes_.active_mask;
    return access;
  }

  /// Returns `a & b`. Upper bounds on the same lanes are merged into one bound, which can be computed outside the loop.
  [[nodiscard]] Expr intersect_masks(const Expr& a, const Expr& b) const {
    const Call* a_call = as_call(a, Intrinsic::LanesBelow);
    const Call* b_call = as_call(b, Intrinsic::LanesBelow);
    if (a_call == nullptr) return b_call == nullptr ? a & b : intersect_masks(b, a);
    const Expr& start = a_call->operands[0];
    if (!b.is_tile())
      return make_lanes_below_mask(start, select(b, a_call->operands[1], index(INT64_MIN)), lanes_.lane_count);
    if (b_call == nullptr || !are_identical(b_call->operands[0], start)) return a & b;
    return make_lanes_below_mask(start, min(a_call->operands[1], b_call->operands[1]), lanes_.lane_count);
  }

  static Access make_masked_off_access(Access access) {
    access.indices[0] = index(0);
    return access;
  }

  [[nodiscard]] Expr fold_ramp_operation(const Apply& node) const {
    const auto get_base_and_step = [](const Expr& operand) -> std::optional<std::pair<Expr, Expr>> {
      if (const auto* ramp = operand.as<Ramp>()) return std::pair(ramp->base, ramp->step);
      return operand.is_tile() ? std::nullopt : std::optional(std::pair(operand, index(0)));
    };
    const auto a = get_base_and_step(node.operands[0]);
    const auto b = get_base_and_step(node.operands[1]);
    if (!a || !b) return {};
    const auto& [x, dx] = *a;
    const auto& [y, dy] = *b;
    if (node.op == Op::Add || node.op == Op::Sub)
      return make_expr(Ramp{apply(node.op, {x, y}), apply(node.op, {dx, dy}), shape_[0]});
    if (node.op == Op::Mul && (is_int(dx, 0) || is_int(dy, 0)))
      return make_expr(Ramp{x * y, is_int(dx, 0) ? x * dy : dx * y, shape_[0]});
    // Only the loop index itself is guaranteed not to overflow between adjacent lanes.
    const auto is_index = [&](const Expr& base, const Expr& step) {
      return is_int(step, 1) && are_identical(base, lanes_.first_index);
    };
    if (node.op == Op::Lt && is_index(x, dx) && is_int(dy, 0)) return make_lanes_below_mask(x, y, lanes_.lane_count);
    if (node.op == Op::Le && is_int(dx, 0) && is_index(y, dy)) return ~make_lanes_below_mask(y, x, lanes_.lane_count);
    return {};
  }

  void widen_stmt(const Assign& assign) {
    if (effects_.declarations.contains(assign.var.get())) {
      Assign wide_node{assign.var, broadcast_to_vector(visit_expr(assign.value))};
      static_cast<Expr&>(wide_node.var) = visit_expr(assign.var);
      if (declaration_masks_[assign.var.get()].get() != execution_mask_.get())
        wide_node.value = select(execution_mask_, wide_node.value, wide_node.var);
      emit_stmt(std::move(wide_node));
      return;
    }
    const auto update = analysis::match_folded_update(assign);
    if (!update) return;
    const Expr operand = broadcast_to_vector(visit_expr(update->operand));
    if (const auto it = lanes_.partials.find(assign.var.get()); it != lanes_.partials.end()) {
      const Expr new_value = apply(update->op, {it->second, operand});
      const Expr mask = get_active_mask(execution_mask_);
      emit_stmt(Assign{it->second, mask ? select(mask, new_value, it->second) : new_value});
      return;
    }
    const Expr addends = lanes_.active_mask
                             ? select(lanes_.active_mask, operand, get_exact_identity_element(Op::Add, operand.dtype()))
                             : operand;
    const Var prefix_sums("prefix_sums", operand.dtype(), shape_);
    emit_stmt(Let{prefix_sums, scan(Op::Add, addends, 0) + assign.var});
    emit_stmt(Assign{assign.var, extract_lane(prefix_sums, lanes_.lane_count - 1)});
    add_replacement(assign.var, prefix_sums);
  }

  const Effects& effects_;
  const LaneContext& lanes_;
  Shape shape_;
  Block* out_ = nullptr;
  SourceLoc loc_;
  Expr execution_mask_;  ///< The lanes enabled by the enclosing branches and inner loops; null for all lanes.
  Var loop_mask_;        ///< The lanes that have not exited the innermost divergent loop.
  std::unordered_map<StorageId, Expr> declaration_masks_;
};

}  // namespace

Expr make_lanes_below_mask(const Expr& first_index, const Expr& end, int lane_count) {
  return call(Intrinsic::LanesBelow, {lane_count}, {first_index, end}, DType::Bool, {index(lane_count)});
}

Block widen_block(const Block& body, const Effects& effects, const LaneContext& lanes) {
  return VectorWidener(effects, lanes).visit_block(body);
}

}  // namespace kiln::cpu
