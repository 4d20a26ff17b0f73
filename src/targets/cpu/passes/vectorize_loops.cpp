// Lowers each vector loop to vector operations, in up to three index ranges:
//   the interior, where all masks and checks on the index are true: unmasked, with several vectors interleaved;
//   the edge: masked. If masks are slow and iterations are idempotent, the last vector is shifted back to be full;
//   the padding, where every mask is false: only temporaries are accessed.
// A cheap user-written loop gets a scalar remainder loop if masking would be slower: masked stores are not forwarded.
// A loop with inner loops uses vectors several registers wide, which hides the latency of their dependence chains.
// A reduction keeps a vector of partial results for each interleaved vector, and combines them at the end. A long
// float32 sum flushes them periodically, as in block_sums.cpp.
#include "targets/cpu/passes/vectorize_loops.h"

#include <algorithm>
#include <bit>
#include <set>

#include <ranges>
#include <utility>
#include "analysis/accesses.h"
#include "analysis/linear.h"
#include "analysis/updates.h"
#include "analysis/work.h"
#include "ir/build.h"
#include "ir/masking.h"
#include "ir/traverse.h"
#include "passes/block_sums.h"
#include "targets/cpu/passes/widen.h"

namespace kiln::cpu {
namespace {

using namespace ir;

/// The approximate maximum instruction count of an unrolled body.
constexpr int unroll_budget = 32;
constexpr int max_scalar_remainder_cost = 16;
constexpr int min_masked_trip_count = 8;
constexpr int max_wide_body_cost = 512;
/// The number of bits in a mask.
constexpr int max_vector_lanes = 64;
constexpr int max_interleave_count = 4;
constexpr int max_fully_unrolled_vectors = 8;
/// A shorter loop has too little padding to justify a third copy of its body.
constexpr int min_vectors_for_padding_loop = 16;

/// Returns the lane count that fills a register with the floats that `loop` computes in, or else with its elements.
int choose_lane_count(const For& loop, passes::Simd simd) {
  std::set<int> element_sizes;
  analysis::for_each_access(
      loop.body, [&](const Access& access, bool) { element_sizes.insert(get_dtype_size(access.buffer->dtype)); });
  walk_exprs(loop.body, [&](const Expr& expr) {
    const bool is_index = expr.dtype() == DType::Int64 && as_op(expr, Op::Cast) == nullptr;
    if (expr.as<Apply>() != nullptr && !is_index)
      element_sizes.insert(is_float(expr.dtype()) ? get_dtype_size(expr.dtype())
                                                  : std::min(get_dtype_size(expr.dtype()), 4));
  });
  const int lane_count =
      simd.vector_bytes / (element_sizes.empty() || element_sizes.contains(4) ? 4 : *element_sizes.rbegin());
  const auto iteration_count = as_int(loop.end - loop.begin);
  return iteration_count && *iteration_count < lane_count
             ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max<std::int64_t>(*iteration_count, 2))))
             : lane_count;
}

class LoopVectorizer {
 public:
  LoopVectorizer(const For& loop, const SourceLoc& loc, passes::Simd simd, Block& out)
      : loop_(loop),
        loc_(loc),
        out_(out),
        effects_(compute_effects(loop.body)),
        lane_count_(choose_lane_count(loop, simd)),
        simd_(simd) {}

  void emit_loop() {
    hoist_invariants(loop_.body, loop_.index);

    const Expr loop_begin = first_index_ = bind_value(loop_.begin, "begin");
    Expr begin = loop_begin;
    const Expr loop_end = bind_value(loop_.end, "end");
    const Expr end = find_vector_end(begin, loop_end);
    const int max_width = choose_width();
    for (int width = max_width; width > 1 && 4 * width >= max_width; width /= 2) {
      const Expr step = index(lane_count_ * width);
      const Expr wide_end = bind_value(begin + (max(end, begin) - begin) / step * step, "wide_end");
      emit_range(std::exchange(begin, wide_end), wide_end, lane_count_ * width, 1, {}, {});
    }
    const auto iteration_count = as_int(end - begin);
    if (!iteration_count || *iteration_count > lane_count_) find_conditions();
    const int interleave_count = choose_interleave_count(iteration_count);
    declare_partials(std::min(interleave_count, max_interleave_count),
                     !iteration_count || *iteration_count > passes::max_summands * lane_count_);

    // Few iterations remain after the wide vectors, so one masked copy of the body handles them.
    const Expr interior_end = max_width > 1 && !iteration_count
                                  ? begin
                                  : bind_value(find_interior_end(begin, end, interleave_count), "interior_end");
    emit_range(begin, interior_end, lane_count_, interleave_count, {}, conditions_);
    Expr edge_end = end;
    if (!mask_bounds_.empty() &&
        (iteration_count ? iteration_count : as_int(end)) >= std::int64_t{min_vectors_for_padding_loop} * lane_count_) {
      Expr max_mask_end = begin;
      for (const auto& [condition, bound] : mask_bounds_)
        max_mask_end = max(max_mask_end, select(substitute_index(condition, begin), min(bound, end), begin));
      edge_end = bind_value(min(begin + ceildiv(max_mask_end - begin, index(lane_count_)) * index(lane_count_), end),
                            "edge_end");
    }
    const bool has_only_full_vectors =
        iteration_count ? *iteration_count % lane_count_ == 0 : !are_identical(end, loop_end) && !simd_.has_masks();
    const Expr limit = has_only_full_vectors ? Expr() : end;
    const bool can_overlap = limit && !simd_.has_masks() && is_idempotent();
    emit_range(interior_end, edge_end, lane_count_, 1, limit, {},
               can_overlap ? max(end - index(lane_count_), loop_begin) : Expr());
    ExprMap padding_conditions;
    for (const auto& [condition, bound] : mask_bounds_) padding_conditions[condition] = boolean(false);
    emit_range(edge_end, end, lane_count_, 1, limit, padding_conditions);
    combine_partials();
    if (are_identical(end, loop_end)) return;
    const Var index_value(loop_.index.name(), DType::Int64);
    Block body = substitute_var(loop_.body, loop_.index, index_value);
    std::erase_if(body, [](const Stmt& stmt) { return stmt.as<Evaluate>() != nullptr; });
    out_.emplace_back(For{index_value, end, loop_end, index(1), std::move(body)}, loc_);
  }

 private:
  using ExprMap = std::map<Expr, Expr, ExprOrder>;

  Expr bind_value(const Expr& value, const std::string& name) {
    if (value.as<Literal>() != nullptr) return value;
    const Var var(name, value.dtype(), value.shape());
    out_.emplace_back(Let{var, value}, loc_);
    return var;
  }

  /// Hoists invariant expressions out of `body`. LLVM cannot hoist loads, as it does not know that buffers do not
  /// alias.
  void hoist_invariants(Block& body, const Var& index_value) {
    const Effects effects = compute_effects(body);
    // A load may be in bounds only because of a preceding assertion.
    if (effects.has_assert) return;
    ExprMap hoisted_values;
    const std::function<Expr(const Expr&)> hoist_expr = [&](const Expr& expr) {
      if (expr.as<Address>() != nullptr || analysis::estimate_instruction_count(expr) == 0) return expr;
      const bool is_invariant =
          expr.as<Call>() == nullptr && !expr.is_tile() && !uses_var(expr, index_value) && !effects.may_affect(expr);
      if (!is_invariant || expr.dtype() == DType::Int64 || expr.dtype() == DType::Bool)
        return map_operands(expr, hoist_expr);
      auto [entry, is_new] = hoisted_values.try_emplace(expr);
      // An index may be in bounds only if the loop has at least one iteration.
      const bool needs_nonempty_loop = contains(expr, [](const Expr& subexpr) {
        return subexpr.as<Load>() != nullptr && subexpr.as<Load>()->source.proved_axis_mask != 0;
      });
      if (is_new)
        entry->second = bind_value(needs_nonempty_loop ? mask_loads(expr, loop_.begin < loop_.end) : expr, "uniform");
      return entry->second;
    };
    for (Stmt& stmt : body) stmt = map_operands(stmt, hoist_expr);
  }

  void record_condition(const Expr& condition, bool is_mask) {
    if (contains(condition, [](const Expr& subexpr) { return subexpr.as<Load>() != nullptr; }) ||
        effects_.may_affect(condition))
      return;
    if (!uses_var(condition, loop_.index)) {
      conditions_[condition] = boolean(true);
      return;
    }
    const Expr slack = analysis::compute_slack(condition, Op::Lt);
    if (!slack) return;
    const auto* node = condition.as<Apply>();
    const auto stride = as_int(analysis::compute_stride(slack, loop_.index));
    if (stride != 1 && stride != -1) return;
    conditions_[condition] = boolean(true);
    if (stride == 1) {
      if (!are_identical(node->operands[1], loop_.index) || uses_var(node->operands[0], loop_.index))
        wrapping_conditions_.insert(condition);
      return;
    }
    const Expr bound = substitute_var(slack, loop_.index, index(0));
    bounds_.insert(bound);
    // Only a bound on the index variable itself is guaranteed not to have overflowed.
    if (is_mask && node->op == Op::Lt && node->operands[0].get() == loop_.index.get()) mask_bounds_[condition] = bound;
  }

  void find_conditions() {
    analysis::for_each_access(loop_.body, [&](const Access& access, bool) {
      for (const Expr& condition : access.mask ? split_conjunction(access.mask) : std::vector<Expr>())
        record_condition(condition, true);
    });
    walk_exprs(loop_.body, [&](const Expr& expr) {
      // As in `where(arange(n) < width, ...)`. A condition that is often false must not empty the interior.
      const Apply* select_op = as_op(expr, Op::Select);
      const Apply* comparison = select_op != nullptr ? as_op(select_op->operands[0], Op::Lt) : nullptr;
      if (comparison != nullptr && is_int(analysis::compute_stride(comparison->operands[0], loop_.index), 1))
        record_condition(select_op->operands[0], true);
    });
    for (const Stmt& stmt : loop_.body) {
      const auto* assertion = stmt.as<Assert>();
      if (assertion == nullptr) continue;
      const Apply* masked_check = as_op(assertion->condition, Op::Or);
      for (const Expr& condition :
           split_conjunction(masked_check != nullptr ? masked_check->operands[1] : assertion->condition))
        record_condition(condition, false);
    }
  }

  [[nodiscard]] Expr substitute_index(const Expr& condition, const Expr& index_value) const {
    return substitute_var(condition, loop_.index, index_value);
  }

  /// Returns the end of the interior. Each condition is true on one interval, so this is the minimum of their bounds if
  /// all are true at `begin`.
  [[nodiscard]] Expr find_interior_end(const Expr& begin, const Expr& end, int interleave_count) const {
    Expr is_true_at_begin = boolean(true);
    for (const auto& [condition, known_value] : conditions_)
      is_true_at_begin = is_true_at_begin & substitute_index(condition, begin);
    for (const Expr& condition : wrapping_conditions_)
      is_true_at_begin = is_true_at_begin & substitute_index(condition, end - index(1));
    Expr min_bound = end;
    for (const Expr& bound : bounds_) min_bound = min(min_bound, bound);
    const Expr step = index(std::int64_t{lane_count_} * interleave_count);
    return select(is_true_at_begin, begin + (max(min_bound, begin) - begin) / step * step, begin);
  }

  /// Returns the index at which the scalar remainder loop begins, or `end` if there is none.
  Expr find_vector_end(const Expr& begin, const Expr& end) {
    if (!analysis::has_user_indexed_access(loop_.body) || has_loops() ||
        analysis::estimate_instruction_count(loop_.body) > max_scalar_remainder_cost)
      return end;
    const Expr iteration_count = max(end, begin) - begin;
    const Expr vectorized_count =
        simd_.has_masks() ? select(iteration_count < index(min_masked_trip_count), index(0), iteration_count)
                          : iteration_count / index(lane_count_) * index(lane_count_);
    return bind_value(begin + vectorized_count, "vector_end");
  }

  /// Returns whether an iteration may run twice. It may not with a padded row, which is written unmasked to its end.
  [[nodiscard]] bool is_idempotent() const {
    const auto is_local_or_unread = [&](StorageId storage_id) {
      return effects_.declarations.contains(storage_id) || !effects_.reads.contains(storage_id);
    };
    return loop_.kind == LoopKind::Independent && find_assigned_outer_vars(loop_.body).empty() &&
           std::ranges::all_of(effects_.writes, is_local_or_unread) && !contains(loop_.body, [](const Stmt& stmt) {
             const auto* store = stmt.as<Store>();
             return stmt.as<Atomic>() != nullptr ||
                    (store != nullptr && (store->is_streaming || store->destination.is_padded));
           });
  }

  [[nodiscard]] bool has_loops() const { return contains<For>(loop_.body) || contains<Loop>(loop_.body); }

  /// Returns how many registers a vector may span while the variables that inner loops carry stay in registers.
  [[nodiscard]] int choose_width() const {
    if (!has_loops() || loop_.kind != LoopKind::Independent) return 1;
    int carried_count = 1;
    walk_preorder(loop_.body, [&](const Stmt& stmt) {
      if (stmt.as<For>() == nullptr && stmt.as<Loop>() == nullptr) return;
      const Effects inner_effects = compute_effects(stmt);
      const auto is_carried = [&](StorageId storage_id) {
        return effects_.declarations.contains(storage_id) && !inner_effects.declarations.contains(storage_id);
      };
      carried_count =
          std::max(carried_count, static_cast<int>(std::ranges::count_if(inner_effects.writes, is_carried)));
    });
    // Divergent lanes wait for the slowest lane, and their masks also need registers.
    if (contains<Jump>(loop_.body)) carried_count *= 2;
    const int budget_limit = max_wide_body_cost / std::max(analysis::estimate_instruction_count(loop_.body), 1);
    return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp(
        std::min(simd_.register_count * 3 / 4 / carried_count, budget_limit), 1, max_vector_lanes / lane_count_))));
  }

  [[nodiscard]] int choose_interleave_count(std::optional<std::int64_t> iteration_count) const {
    if (has_loops() || contains(loop_.body, [](const Stmt& stmt) {
          return stmt.as<Store>() != nullptr && stmt.as<Store>()->has_lane_conflicts;
        }))
      return 1;
    const int budget_limit = unroll_budget / std::max(analysis::estimate_instruction_count(loop_.body), 1);
    const std::int64_t vector_count = iteration_count ? *iteration_count / lane_count_ : INT64_MAX;
    if (conditions_.empty() && vector_count <= std::min(max_fully_unrolled_vectors, 4 * budget_limit))
      return std::max(static_cast<int>(vector_count), 1);
    const int max_count = vector_count < min_vectors_for_padding_loop ? 2 : max_interleave_count;
    return static_cast<int>(std::bit_floor(static_cast<unsigned>(
        std::clamp<std::int64_t>(std::min(budget_limit, max_count), 1, std::max<std::int64_t>(vector_count, 1)))));
  }

  void declare_partials(int partial_count, bool may_be_long) {
    partials_.resize(partial_count);
    walk_preorder(loop_.body, [&](const Stmt& stmt) {
      const auto* assign = stmt.as<Assign>();
      if (assign == nullptr || effects_.declarations.contains(assign->var.get()) ||
          partials_[0].contains(assign->var.get()))
        return;
      // A sum that is read outside its own updates is a prefix sum.
      int other_use_count = 0;
      walk_exprs(loop_.body,
                 [&](const Expr& expr) { other_use_count += static_cast<int>(expr.get() == assign->var.get()); });
      walk_preorder(loop_.body, [&](const Stmt& other_stmt) {
        other_use_count -= static_cast<int>(other_stmt.as<Assign>() != nullptr &&
                                            are_identical(other_stmt.as<Assign>()->var, assign->var));
      });
      const auto update = analysis::match_folded_update(*assign);
      if (other_use_count > 0 || !update) return;
      const Op op = update->op;
      reductions_.emplace_back(assign->var, op);
      const Expr initial_value =
          (starts_as_identity(assign->var, op) ? get_identity_element : get_exact_identity_element)(
              op, assign->var.dtype());
      for (auto& partial_set : partials_) {
        const Var& partial_result = partial_set[assign->var.get()] =
            Var(assign->var.name() + "s", assign->var.dtype(), {index(lane_count_)});
        out_.emplace_back(Let{partial_result, splat(initial_value, partial_result.shape())}, loc_);
      }
      if (!may_be_long || op != Op::Add || initial_value.dtype() != DType::Float32) return;
      const Var& carry = carries_[assign->var.get()] =
          Var(assign->var.name() + "_carry", initial_value.dtype(), {index(lane_count_)});
      out_.emplace_back(Let{carry, splat(get_exact_identity_element(op, carry.dtype()), carry.shape())}, loc_);
    });
  }

  void combine_partials() {
    for (const auto& [accumulator, op] : reductions_) {
      std::vector<Expr> operands;
      if (carries_.contains(accumulator.get())) operands.push_back(carries_.at(accumulator.get()));
      for (const auto& partial_set : partials_) operands.push_back(partial_set.at(accumulator.get()));
      for (std::size_t i = 0; i + 1 < operands.size(); i += 2)
        operands.push_back(apply(op, {operands[i], operands[i + 1]}));
      const Expr reduced_value = reduce(op, operands.back(), {0});
      out_.emplace_back(
          Assign{accumulator,
                 starts_as_identity(accumulator, op) ? reduced_value : apply(op, {accumulator, reduced_value})},
          loc_);
    }
  }

  /// Returns the periodic flush that ends the iteration at `index_value`. `step` must be a power of two.
  [[nodiscard]] Stmt make_partials_flush(const Var& index_value, std::int64_t step) const {
    Block flush;
    for (const auto& [accumulator, op] : reductions_) {
      if (!carries_.contains(accumulator.get())) continue;
      const Var& first_partial = partials_[0].at(accumulator.get());
      for (const auto& partial_set : std::span(partials_).subspan(1)) {
        const Var& other_partial = partial_set.at(accumulator.get());
        flush.emplace_back(Assign{first_partial, first_partial + other_partial}, loc_);
        flush.emplace_back(
            Assign{other_partial, splat(get_exact_identity_element(op, other_partial.dtype()), other_partial.shape())},
            loc_);
      }
      append_block(flush, passes::flush_partial_sum(carries_.at(accumulator.get()), first_partial, loc_));
    }
    const Expr period_mask = index((passes::max_summands - 1) * step);
    return {If{equal(index_value & period_mask, period_mask), flush, {}}, loc_};
  }

  [[nodiscard]] bool starts_as_identity(const Expr& accumulator, Op op) const {
    for (const Stmt& stmt : std::views::reverse(out_)) {
      const auto* let = stmt.as<Let>();
      if (let != nullptr && let->var.get() == accumulator.get())
        return are_identical(let->value, get_identity_element(op, accumulator.dtype()));
      if (compute_effects(stmt).writes.contains(accumulator.get())) break;
    }
    return false;
  }

  /// Emits the range [`begin`, `end`). Lanes at or above `limit` are inactive, and no vector starts after `max_start`.
  /// Both are optional.
  void emit_range(const Expr& begin, const Expr& end, int lane_count, int interleave_count, const Expr& limit,
                  const ExprMap& known_conditions, const Expr& max_start = {}) {
    const Expr step = index(lane_count * interleave_count);
    const auto iteration_count = as_int(compute_trip_count(begin, end, step));
    if (iteration_count == 0 || are_identical(begin, end)) return;
    const Var index_value(loop_.index.name(), DType::Int64);
    Block body;
    for (int copy_index = 0; copy_index < interleave_count; ++copy_index) {
      Expr first_lane_index = (iteration_count == 1 ? begin : index_value) + index(copy_index * lane_count);
      if (max_start) first_lane_index = min(first_lane_index, max_start);
      LaneContext lanes{
          loop_.index,      lane_count,
          first_lane_index, {},
          known_conditions, partials_.empty() ? std::map<StorageId, Var>() : partials_[copy_index % partials_.size()]};
      lanes.lane_offset = copy_index * lane_count;
      if (limit && !is_int(first_lane_index + index(lane_count) <= limit, 1))
        lanes.active_mask = make_lanes_below_mask(first_lane_index, limit, lane_count);
      append_block(body, widen_block(loop_.body, effects_, lanes));
    }
    // In the padding all loads are masked off, so values computed from them are loop-invariant.
    if (!known_conditions.empty() && is_int(known_conditions.begin()->second, 0)) hoist_invariants(body, index_value);
    // Without conditions, only a few vectors remain after the interior.
    const bool may_be_long = (!iteration_count || *iteration_count > passes::max_summands) &&
                             (are_identical(begin, first_index_) || !conditions_.empty());
    if (may_be_long && !carries_.empty()) body.push_back(make_partials_flush(index_value, *as_int(step)));
    append_block(out_,
                 iteration_count == 1 ? body : Block{Stmt(For{index_value, begin, end, step, body, loop_.kind}, loc_)});
  }

  For loop_;
  const SourceLoc& loc_;
  Block& out_;
  Effects effects_;
  int lane_count_;
  passes::Simd simd_;
  ExprMap conditions_;                             ///< The conditions that the interior assumes, each mapped to true.
  std::set<Expr, ExprOrder> bounds_;               ///< The indices at which those conditions become false.
  std::set<Expr, ExprOrder> wrapping_conditions_;  ///< The conditions that become false only if a sum overflows.
  ExprMap mask_bounds_;                            ///< The masks that stay false beyond a bound, each with that bound.
  std::vector<std::map<StorageId, Var>> partials_;
  std::map<StorageId, Var> carries_;  ///< For each blocked sum, the total of its flushed partial sums.
  std::vector<std::pair<Var, Op>> reductions_;
  Expr first_index_;
};

Block vectorize_block(const Block& block, passes::Simd simd) {
  Block out;
  for (const Stmt& stmt : block) {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->is_vectorized) {
      LoopVectorizer(*loop, stmt->loc, simd, out).emit_loop();
    } else {
      out.push_back(map_blocks(stmt, [&](const Block& child_block) { return vectorize_block(child_block, simd); }));
    }
  }
  return out;
}

}  // namespace

Block vectorize_loops(const Function& function, passes::Simd simd) { return vectorize_block(function.body, simd); }

}  // namespace kiln::cpu
