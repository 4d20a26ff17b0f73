// VTA has no scalar registers, so each statement must contain its whole expression.
//   t = c[i] >> 8; r[i] = min(t, 127)   =>   r[i] = min(c[i] >> 8, 127)
#include "targets/vta/inline_scalars.h"

#include <span>

#include "analysis/footprint.h"
#include "ir/build.h"
#include "ir/masking.h"

namespace kiln::vta {
namespace {

using namespace ir;

constexpr int max_inlined_expr_size = 512;

/// Converts each `if` that only assigns a just-declared variable to a `select`, if its condition reads no memory.
Block convert_branches_to_selects(const Block& block) {
  Block out;
  for (const Stmt& stmt : block) {
    const auto* branch = stmt.as<If>();
    const auto* let = out.empty() ? nullptr : out.back().as<Let>();
    const auto get_branch_value = [&](const Block& branch_body) {
      const auto* assign = branch_body.size() == 1 ? branch_body[0].as<Assign>() : nullptr;
      const bool assigns_variable =
          assign != nullptr && are_identical(assign->var, let->var) && !uses_var(assign->value, let->var);
      return branch_body.empty() ? let->value : assigns_variable ? assign->value : Expr();
    };
    if (branch == nullptr || let == nullptr || let->var.is_tile() || reads_memory(branch->condition) ||
        uses_var(branch->condition, let->var) || !get_branch_value(branch->then_block) ||
        !get_branch_value(branch->else_block)) {
      out.push_back(map_blocks(stmt, convert_branches_to_selects));
      continue;
    }
    const auto get_masked_value = [&](const Block& branch_body, const Expr& condition) {
      return branch_body.empty() ? let->value : mask_loads(get_branch_value(branch_body), condition);
    };
    const Expr& condition = branch->condition;
    out.back() = Stmt(Let{let->var, select(condition, get_masked_value(branch->then_block, condition),
                                           get_masked_value(branch->else_block, ~condition))},
                      stmt->loc);
  }
  return out;
}

class ScalarInliner final : public analysis::RangeRewriter {
 public:
  explicit ScalarInliner(const Function& function)
      : RangeRewriter(function), assigned_variables_(compute_effects(function.body).writes) {}

  Block visit_block(const Block& stmts) override {
    for (auto it = stmts.begin(); it != stmts.end(); ++it) {
      if (it->as<Let>() != nullptr || it->as<Allocate>() != nullptr)
        later_stmts_[it->operator->()] = {it + 1, stmts.end()};
    }
    return RangeRewriter::visit_block(stmts);
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    Stmt result = rebuild_node(stmt);
    const std::span<const Stmt> later_stmts = later_stmts_[stmt.operator->()];
    if (const auto* array = result.as<Allocate>(); array != nullptr && array->is_zeroed) {
      Allocate allocation = *array;
      allocation.is_zeroed = !analysis::is_written_before_read(ranges, Block(later_stmts.begin(), later_stmts.end()),
                                                               array->buffer, array->shape);
      result = Stmt(allocation, stmt->loc);
    }
    const auto* let = result.as<Let>();
    const bool is_inlinable = let != nullptr && !let->var.is_tile() && !assigned_variables_.contains(let->var.get()) &&
                              let->value->node_count <= max_inlined_expr_size;
    if (is_inlinable && is_stable_until_uses(*let, later_stmts))
      return add_replacement(stmt.as<Let>()->var, let->value);
    out.push_back(result);
  }

 private:
  /// Returns whether the value of `let` is unchanged at each of its uses in `later_stmts`, direct or through other
  /// variables.
  static bool is_stable_until_uses(const Let& let, std::span<const Stmt> later_stmts) {
    const StorageSet sources = compute_effects(let.value).reads;
    StorageSet users{let.var.get()};
    bool has_changed = false;
    for (const Stmt& stmt : later_stmts) {
      const Effects effects = compute_effects(stmt);
      const bool modifies_source = has_intersection(effects.writes, sources);
      if (has_intersection(effects.reads, users) &&
          (has_changed || (modifies_source && stmt.as<ir::Store>() == nullptr)))
        return false;
      if (has_intersection(effects.reads, users) && stmt.as<Let>() != nullptr) users.insert(stmt.as<Let>()->var.get());
      has_changed |= modifies_source;
    }
    return true;
  }

  StorageSet assigned_variables_;
  std::unordered_map<const StmtNode*, std::span<const Stmt>> later_stmts_;
};

}  // namespace

Block inline_scalars(const Function& function) {
  Function folded_function = function;
  folded_function.body = convert_branches_to_selects(function.body);
  return ScalarInliner(folded_function).visit_block(folded_function.body);
}

}  // namespace kiln::vta
