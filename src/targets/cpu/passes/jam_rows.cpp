// Applies unroll-and-jam to an independent loop whose iterations all load the same vectors in an inner loop.
//   for i: for j in lanes: for k: t += a[i, k] * b[k, j]
//   =>   for i in range(0, n, 2): for j in lanes: for k: t0 += a[i, k] * b[k, j]; t1 += a[i + 1, k] * b[k, j]
// If the unroll factor does not divide the trip count, the excess copies recompute the last row and do not store it.
#include "targets/cpu/passes/jam_rows.h"

#include <algorithm>

#include "analysis/work.h"
#include "ir/build.h"
#include "schedule/loops.h"

namespace kiln::cpu {
namespace {

using namespace ir;

/// Each accumulator takes two vector registers, or four of 32. This limit leaves registers for the operands.
constexpr std::int64_t max_jammed_accumulators = 6;
/// Lower than `max_jammed_accumulators`, because a reduction across lanes keeps several vectors for each row.
constexpr std::int64_t max_reduced_rows = 4;
constexpr int max_row_cost = 64;

/// Returns the variables that depend on the index of `loop` or that its body assigns.
StorageSet find_row_values(const For& loop) {
  StorageSet values = compute_effects(loop.body).writes;
  values.insert(loop.index.get());
  walk_preorder(loop.body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>(); let != nullptr && reads_any(let->value, values))
      values.insert(let->var.get());
  });
  return values;
}

class RowJammer {
 public:
  explicit RowJammer(const For& loop) : loop_(loop), row_values_(find_row_values(loop)) {}

  /// Returns the unroll factor, or 1 if jamming is illegal or unprofitable.
  [[nodiscard]] std::int64_t choose_row_count() const {
    if (!can_jam(loop_.body) || compute_row_cost() > max_row_cost) return 1;
    std::int64_t row_count = 1;
    for (const Stmt& stmt : loop_.body) {
      const auto* vector_loop = stmt.as<For>();
      if (vector_loop == nullptr || !vector_loop->is_vectorized) continue;
      std::int64_t accumulator_count = 0;
      bool has_common_load = false;
      walk_preorder({stmt}, [&](const Stmt& inner_stmt) {
        if (inner_stmt.as<For>() == nullptr || contains<For>(inner_stmt.as<For>()->body)) return;
        const Effects effects = compute_effects(inner_stmt.as<For>()->body);
        accumulator_count = std::ranges::count_if(
            effects.writes, [&](StorageId storage_id) { return !effects.declarations.contains(storage_id); });
        walk_exprs({inner_stmt}, [&](const Expr& expr) {
          has_common_load |=
              expr.as<Load>() != nullptr && !reads_any(expr, row_values_) && uses_var(expr, vector_loop->index);
        });
      });
      const bool is_reduction = vector_loop->kind == LoopKind::Reduction;
      if (has_common_load && accumulator_count > 0 && is_reduction != contains<For>(vector_loop->body))
        row_count =
            std::max(row_count, (is_reduction ? max_reduced_rows : max_jammed_accumulators) / accumulator_count);
    }
    const auto iteration_count = as_int(compute_trip_count(loop_.begin, loop_.end, loop_.step));
    return iteration_count > 0
               ? *as_int(ceildiv(index(*iteration_count), ceildiv(index(*iteration_count), index(row_count))))
               : row_count;
  }

  For build_jammed_loop(std::int64_t row_count) {
    For result = loop_;
    result.step = index(row_count);
    result.body.clear();
    const bool is_divisible = is_int((loop_.end - loop_.begin) % result.step, 0);
    rows_.resize(row_count);
    for (std::int64_t i = 0; i < row_count; ++i) {
      const Expr row_index = loop_.index + index(i);
      const Var row(loop_.index.name(), DType::Int64);
      result.body.emplace_back(Let{row, is_divisible || i == 0 ? row_index : min(row_index, loop_.end - index(1))});
      rows_[i].cloner.add_replacement(loop_.index, row);
      rows_[i].in_range_condition = is_divisible || i == 0 ? Expr() : row_index < loop_.end;
    }
    append_block(result.body, jam_statements(loop_.body));
    return result;
  }

 private:
  struct Row {
    Cloner cloner;
    Expr in_range_condition;
  };

  [[nodiscard]] bool is_row_invariant(const Stmt& stmt) const {
    bool is_invariant = stmt.as<Let>() == nullptr || !row_values_.contains(stmt.as<Let>()->var.get());
    for_each_operand(stmt, [&](const Expr& operand) { is_invariant &= !reads_any(operand, row_values_); });
    return is_invariant && stmt.as<Assign>() == nullptr && stmt.as<Store>() == nullptr;
  }

  /// Returns the cost of the statements that are replicated for each row.
  [[nodiscard]] int compute_row_cost() const {
    int cost = 0;
    walk_preorder(loop_.body, [&](const Stmt& stmt) {
      cost += is_row_invariant(stmt) ? 0 : analysis::estimate_instruction_count({stmt});
    });
    return cost;
  }

  [[nodiscard]] bool can_jam(const Block& block) const {
    return !schedule::has_tiles(block) && !contains(block, [&](const Stmt& stmt) {
      if (stmt.as<For>() != nullptr) return !is_row_invariant(stmt);
      if (stmt.as<If>() != nullptr)
        return !is_row_invariant(stmt) &&
               (contains<For>({stmt}) || (contains<Store>({stmt}) && contains<Assign>({stmt})));
      return stmt.as<Let>() == nullptr && stmt.as<Assign>() == nullptr && stmt.as<Store>() == nullptr &&
             stmt.as<Assert>() == nullptr;
    });
  }

  Block jam_statements(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      if (is_row_invariant(stmt)) {
        out.push_back(map_blocks(stmt, [&](const Block& child_block) { return jam_statements(child_block); }));
        continue;
      }
      for (Row& row : rows_) {
        const Block copy = row.cloner.visit_block({stmt});
        append_block(out, row.in_range_condition && contains<Store>(copy)
                              ? Block{Stmt(If{row.in_range_condition, copy}, stmt->loc)}
                              : copy);
      }
    }
    return out;
  }

  const For& loop_;
  StorageSet row_values_;
  std::vector<Row> rows_;
};

Block jam_block(const Block& block) {
  Block out;
  for (const Stmt& stmt : block) {
    const auto* loop = stmt.as<For>();
    const bool is_parallel =
        loop != nullptr && loop->kind == LoopKind::Independent && !loop->is_vectorized && is_int(loop->step, 1);
    const std::int64_t row_count = is_parallel ? RowJammer(*loop).choose_row_count() : 1;
    out.push_back(row_count > 1 ? Stmt(RowJammer(*loop).build_jammed_loop(row_count), stmt->loc)
                  : loop != nullptr && loop->is_vectorized ? stmt
                                                           : map_blocks(stmt, jam_block));
  }
  return out;
}

}  // namespace

Block jam_rows(const Function& function) { return jam_block(function.body); }

}  // namespace kiln::cpu
