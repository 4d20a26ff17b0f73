#include "analysis/work.h"

#include <bit>
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::analysis {
namespace {

using namespace ir;

constexpr std::int64_t default_trip_count = 1024;
constexpr std::int64_t max_estimated_cycles = std::int64_t{1} << 30;
constexpr std::int64_t typical_lane_count = 16;
constexpr std::int64_t loop_overhead_cycles = 8;

int estimate_stmt_cost(const Stmt& stmt) {
  int cost = stmt.as<Store>() != nullptr ? 1 : 0;
  if (stmt.as<Atomic>() != nullptr) cost = 20;
  for_each_operand(stmt, [&](const Expr& operand) { cost += estimate_instruction_count(operand); });
  return cost;
}

/// Estimates cycles by assuming that every iteration of a loop costs as much as the first.
class WorkEstimator {
 public:
  WorkEstimator(const Block& block, const Expr& excluded_var) : effects_(compute_effects(block)) {
    if (excluded_var) known_values_.add_replacement(excluded_var, index(0));
  }

  Expr compute_cycles(const Block& block) {
    Expr total_cycles = index(0);
    for (const Stmt& stmt : block) {
      total_cycles = total_cycles + index(estimate_stmt_cost(stmt));
      if (const auto* let = stmt.as<Let>(); let != nullptr && !effects_.writes.contains(let->var.get()))
        record_value(let->var, let->value);
      if (const auto* loop = stmt.as<For>()) {
        total_cycles = total_cycles + compute_cycles(*loop);
      } else {
        for_each_block(stmt, [&](const Block& nested_block) {
          total_cycles =
              total_cycles + min(stmt.as<If>() != nullptr ? compute_cycles(nested_block) / index(2)
                                                          : compute_cycles(nested_block) * index(default_trip_count),
                                 index(max_estimated_cycles));
        });
      }
      // A kernel with many run-time loops is assumed to be expensive, since a larger estimate would only add code.
      if (total_cycles->node_count > 200) return index(max_estimated_cycles);
    }
    return min(total_cycles, index(max_estimated_cycles));
  }

 private:
  Expr to_hoisted_expr(const Expr& expr) {
    const Expr value = known_values_.visit_expr(expr);
    const bool is_unavailable = value->node_count > 40 || contains(value, [&](const Expr& subexpr) {
                                  return subexpr.as<Load>() != nullptr || subexpr.as<Call>() != nullptr ||
                                         effects_.declarations.contains(subexpr.get()) ||
                                         effects_.writes.contains(subexpr.get());
                                });
    return is_unavailable ? Expr() : value;
  }

  void record_value(const Expr& var, const Expr& expr) {
    if (var.dtype() != DType::Int64 || var.is_tile()) return;
    if (const Expr value = to_hoisted_expr(expr)) known_values_.add_replacement(var, value);
  }

  Expr compute_cycles(const For& loop) {
    const Expr exact_trip_count = to_hoisted_expr(compute_trip_count(loop.begin, loop.end, loop.step));
    Expr iteration_count =
        exact_trip_count ? min(exact_trip_count, index(max_estimated_cycles)) : index(default_trip_count);
    if (loop.is_vectorized) iteration_count = ceildiv(iteration_count, index(typical_lane_count));
    record_value(loop.index, loop.begin);
    return min(iteration_count * compute_cycles(loop.body) + index(loop_overhead_cycles), index(max_estimated_cycles));
  }

  Effects effects_;
  Rewriter known_values_;
};

}  // namespace

bool is_power_of_two_division(const Apply& node) {
  return (node.op == Op::FloorDiv || node.op == Op::Mod) &&
         std::has_single_bit(static_cast<std::uint64_t>(as_int(node.operands[1]).value_or(0)));
}

int estimate_instruction_count(const Expr& expr) {
  int cost = 0;
  walk_preorder(expr, [&](const Expr& subexpr) {
    if (subexpr.as<Load>() != nullptr || subexpr.as<CopyIn>() != nullptr || subexpr.as<Call>() != nullptr) ++cost;
    const auto* node = subexpr.as<Apply>();
    if (node == nullptr) return;
    const DType dtype = node->operands.back().dtype();
    const bool is_index_arithmetic =
        (dtype == DType::Int64 && (node->op <= Op::Neg || is_comparison(node->op))) || dtype == DType::Bool;
    if (!is_index_arithmetic) cost += is_power_of_two_division(*node) ? 1 : get_op_info(node->op).cost;
  });
  return cost;
}

int estimate_instruction_count(const Block& block) {
  int cost = 0;
  walk_preorder(block, [&](const Stmt& stmt) { cost += estimate_stmt_cost(stmt); });
  return cost;
}

Expr estimate_cycles(const Block& block, const Expr& excluded_var) {
  return WorkEstimator(block, excluded_var).compute_cycles(block) + index(1);
}

}  // namespace kiln::analysis
