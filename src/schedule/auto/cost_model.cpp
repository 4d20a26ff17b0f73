#include "schedule/auto/cost_model.h"

#include <algorithm>
#include <cmath>

#include "analysis/updates.h"
#include "analysis/work.h"
#include "ir/build.h"
#include "schedule/loops.h"

namespace kiln::schedule {
namespace {

using namespace ir;

constexpr double default_trip_count = 64;
/// The assumed trip count of a loop whose bounds are loaded from memory, such as a row of a sparse matrix.
constexpr double ragged_trip_count = 12;
/// The latency, in cycles, of one update of a reduction.
constexpr double update_latency = 3;
constexpr double horizontal_reduction_cycles = 16;
constexpr double divergence_factor = 2;

class CostModel {
 public:
  CostModel(const Context& context, const Block& block, int lane_count) : context_(context), lane_count_(lane_count) {
    walk_preorder(block, [&](const Stmt& stmt) {
      if (const auto* let = stmt.as<Let>(); let != nullptr && reads_memory(let->value))
        loaded_variables_.insert(let->var.get());
    });
  }

  /// Returns the cycles for running `block` `execution_count` times.
  double estimate_block(const Block& block, double execution_count) {
    double cycles = 0;
    for (const Stmt& stmt : block) {
      const auto update = analysis::match_update(stmt);
      const auto* store = stmt.as<Store>();
      if (update) cycles += execution_count * (stride_analysis_ ? 1 : update_latency - 1);
      for_each_operand(stmt,
                       [&](const Expr& operand) { cycles += update ? 0 : execution_count * estimate_expr(operand); });
      if (update) cycles += execution_count * estimate_expr(update->operand);
      if (store != nullptr)
        cycles += update ? estimate_update_target(store->destination, execution_count)
                         : execution_count * (1 + get_gather_penalty(store->destination));
      if (const auto* loop = stmt.as<For>()) {
        cycles += estimate_loop(*loop, execution_count);
      } else {
        const double repeat_count = stmt.as<Loop>() != nullptr
                                        ? default_trip_count * (stride_analysis_ ? divergence_factor : 1)
                                        : estimate_branch_frequency(stmt);
        for_each_block(stmt, [&](const Block& child_block) {
          cycles += execution_count + estimate_block(child_block, execution_count * repeat_count);
        });
      }
    }
    return cycles;
  }

 private:
  double estimate_loop(const For& loop, double execution_count) {
    const auto max_trip_count =
        context_.ranges.find_constant_upper_bound(compute_loop_trip_count(loop, context_.ranges));
    double iteration_count = max_trip_count                           ? static_cast<double>(*max_trip_count)
                             : reads_any(loop.end, loaded_variables_) ? ragged_trip_count
                                                                      : default_trip_count;
    double cycles = 0;
    if (stride_analysis_ && (stride_analysis_->classify_stride(loop.begin) != StrideKind::Invariant ||
                             stride_analysis_->classify_stride(loop.end) != StrideKind::Invariant))
      std::tie(iteration_count, is_ragged_) = std::pair(iteration_count * divergence_factor * divergence_factor, true);
    if (loop.is_vectorized) {
      stride_analysis_.emplace(loop);
      is_ragged_ = reads_any(loop.end, loaded_variables_);
      iteration_count = std::ceil(iteration_count / lane_count_);
      if (is_accumulation_loop(loop.index, loop.body)) cycles += execution_count * horizontal_reduction_cycles;
    }
    enclosing_loops_.emplace_back(loop.index, execution_count * iteration_count);
    cycles += (execution_count * iteration_count * (loop.is_vectorized ? 0.5 : 1)) +
              estimate_block(loop.body, execution_count * iteration_count);
    enclosing_loops_.pop_back();
    if (loop.is_vectorized) stride_analysis_.reset();
    return cycles;
  }

  /// Returns the relative execution frequency of each side of a branch. If loaded data selects the lanes that enter a
  /// loop, each vector may have only one active lane.
  [[nodiscard]] double estimate_branch_frequency(const Stmt& stmt) const {
    const auto* branch = stmt.as<If>();
    if (branch == nullptr) return 1;
    const bool is_data_dependent = reads_memory(branch->condition) || reads_any(branch->condition, loaded_variables_);
    // A bounds test is false only at the edges.
    if (!is_data_dependent && branch->else_block.empty() && as_op(branch->condition, Op::Eq) == nullptr) return 1;
    if (!stride_analysis_ || stride_analysis_->classify_stride(branch->condition) == StrideKind::Invariant)
      return branch->else_block.empty() ? 0.25 : 0.5;
    return is_data_dependent && contains<For>({stmt}) ? lane_count_ : 1;
  }

  /// Returns whether `access` is a gather or scatter, whose indices must be checked and extracted lane by lane.
  [[nodiscard]] bool is_indirect(const Access& access) const {
    return std::ranges::any_of(access.indices, [&](const Expr& subscript) {
      return stride_analysis_->classify_stride(subscript) == StrideKind::Irregular &&
             (reads_memory(subscript) || reads_any(subscript, loaded_variables_));
    });
  }

  [[nodiscard]] double get_gather_penalty(const Access& access) const {
    return stride_analysis_ && stride_analysis_->classify_stride(access, context_) == StrideKind::Irregular
               ? (is_indirect(access) ? 3.5 : 2) * lane_count_
               : 0;
  }

  [[nodiscard]] double estimate_expr(const Expr& expr) const {
    double cycles = analysis::estimate_instruction_count(expr);
    walk_preorder(expr, [&](const Expr& subexpr) {
      if (const auto* load = subexpr.as<Load>()) cycles += get_gather_penalty(load->source);
      const Apply* division = as_op(subexpr, Op::FloorDiv) != nullptr ? subexpr.as<Apply>() : as_op(subexpr, Op::Mod);
      if (division == nullptr || !stride_analysis_ ||
          stride_analysis_->classify_stride(subexpr) == StrideKind::Invariant)
        return;
      if (analysis::is_power_of_two_division(*division)) return;
      // Processors have no vector integer division. In a long loop, a modulo that only wraps the index around needs no
      // division in the interior.
      if (stride_analysis_->classify_stride(subexpr) == StrideKind::Irregular || is_ragged_)
        cycles += get_op_info(division->op).cost * (lane_count_ - 1);
    });
    return cycles;
  }

  /// Returns the cycles for updating `access`, which stays in a register during inner loops that do not change its
  /// index.
  [[nodiscard]] double estimate_update_target(const Access& access, double execution_count) const {
    const Expr element = make_expr(Load{access, {}});
    const auto changes_element = [&](const auto& loop) { return uses_var(element, loop.first); };
    if (!reads_any(element, loaded_variables_)) {
      const auto innermost_loop = std::find_if(enclosing_loops_.rbegin(), enclosing_loops_.rend(), changes_element);
      execution_count = innermost_loop == enclosing_loops_.rend() ? 1 : innermost_loop->second;
    }
    return execution_count * (1 + estimate_expr(element));
  }

  const Context& context_;
  int lane_count_;
  /// Whether the bounds of the vector loop are loaded from memory, or those of an inner loop differ between lanes.
  bool is_ragged_ = false;
  StorageSet loaded_variables_;
  std::optional<StrideAnalysis> stride_analysis_;
  std::vector<std::pair<Var, double>> enclosing_loops_;  ///< Each loop's index and the execution count of its body.
};

}  // namespace

StrideAnalysis::StrideAnalysis(const For& loop) {
  variables_[loop.index.get()] =
      std::abs(as_int(loop.step).value_or(0) % INT32_MAX) == 1 ? StrideKind::Unit : StrideKind::Irregular;
  const StorageSet assigned_variables = compute_effects(loop.body).writes;
  walk_preorder(loop.body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>())
      variables_[let->var.get()] =
          assigned_variables.contains(let->var.get()) ? StrideKind::Irregular : classify_stride(let->value);
    if (const auto* inner_loop = stmt.as<For>())
      variables_[inner_loop->index.get()] = classify_stride(inner_loop->begin) == StrideKind::Invariant &&
                                                    classify_stride(inner_loop->step) == StrideKind::Invariant
                                                ? StrideKind::Invariant
                                                : StrideKind::Irregular;
  });
}

StrideKind StrideAnalysis::classify_stride(const Expr& expr) const {
  if (const auto it = variables_.find(expr.get()); it != variables_.end()) return it->second;
  int varying_operand_count = 0;
  StrideKind max_stride = StrideKind::Invariant;
  for_each_operand(expr, [&](const Expr& operand) {
    const StrideKind stride_kind = classify_stride(operand);
    varying_operand_count += static_cast<int>(stride_kind != StrideKind::Invariant);
    max_stride = std::max(max_stride, stride_kind);
  });
  const auto* node = expr.as<Apply>();
  const bool preserves_stride =
      node != nullptr && (node->op == Op::Add || node->op == Op::Sub || node->op == Op::Min || node->op == Op::Max ||
                          (node->op == Op::Mod && !as_int(node->operands[1])));
  return varying_operand_count == 0 || (varying_operand_count == 1 && preserves_stride) ? max_stride
                                                                                        : StrideKind::Irregular;
}

StrideKind StrideAnalysis::classify_stride(const Access& access, const Context& context) const {
  StrideKind max_stride = StrideKind::Invariant;
  for (int axis = 0; axis < std::ssize(access.indices); ++axis) {
    const StrideKind stride_kind = classify_stride(access.indices[axis]);
    const bool is_adjacent = context.get_contiguous_axis(access.buffer, access.indices.size()) == axis;
    max_stride =
        std::max(max_stride, stride_kind == StrideKind::Invariant || is_adjacent ? stride_kind : StrideKind::Irregular);
  }
  return max_stride;
}

double estimate_cycles(const Block& block, const Context& context, int lane_count) {
  return CostModel(context, block, lane_count).estimate_block(block, 1);
}

}  // namespace kiln::schedule
