// Rewrites loops into the canonical form that the scheduling primitives expect.
//   k = i + 1; t = idx[k]; y[t] = 0   =>   y[idx[i + 1]] = 0
//   if c: continue; S                 =>   if not c: S
//   if x > m: m = x                   =>   m = max(m, x), where x is not NaN
#include "schedule/canonicalize.h"

#include <algorithm>

#include "analysis/ranges.h"
#include "ir/build.h"
#include "schedule/loops.h"

namespace kiln::schedule {
namespace {

using namespace ir;

constexpr int max_inlined_index_size = 64;
constexpr int max_rewritten_continues = 16;

bool is_continue(const Stmt& stmt) { return stmt.as<Jump>() != nullptr && *stmt.as<Jump>() == Jump::Continue; }

/// Replaces up to `budget` conditional `continue` statements by branches. The iteration must end after `body`.
Block remove_continues(Block body, int budget) {
  if (!body.empty() && is_continue(body.back())) body.pop_back();
  const auto it = std::ranges::find_if(body, [](const Stmt& stmt) { return compute_effects(stmt).has_continue; });
  if (it == body.end() || it->as<If>() == nullptr || budget == 0) return body;
  If branch = *it->as<If>();
  const Block later_stmts(it + 1, body.end());
  if (!later_stmts.empty() && (branch.then_block.empty() || !is_continue(branch.then_block.back()))) return body;
  append_block(branch.else_block, later_stmts);
  branch.then_block = remove_continues(branch.then_block, budget - 1);
  branch.else_block = remove_continues(branch.else_block, budget - 1);
  if (branch.then_block.empty()) branch = {~branch.condition, branch.else_block, {}};
  const SourceLoc loc = (*it)->loc;
  body.erase(it, body.end());
  body.emplace_back(std::move(branch), loc);
  return body;
}

std::optional<Assign> as_min_max_update(const If& branch) {
  const Apply* comparison = as_op(branch.condition, Op::Lt);
  const auto* assign =
      branch.then_block.size() == 1 && branch.else_block.empty() ? branch.then_block[0].as<Assign>() : nullptr;
  for (int side = 0; comparison != nullptr && assign != nullptr && side < 2; ++side) {
    const auto& [var, value] = *assign;
    if (!are_identical(comparison->operands[side], var) || !are_identical(comparison->operands[1 - side], value))
      continue;
    const Op op = side == 0 ? Op::Max : Op::Min;
    return Assign{var, apply(op, {var, select(equal(value, value), value, get_identity_element(op, var.dtype()))})};
  }
  return std::nullopt;
}

bool is_small_condition(const Expr& value) {
  return value.dtype() == DType::Bool && value->node_count <= max_inlined_index_size &&
         !contains(value, [](const Expr& subexpr) {
           return subexpr.dtype() != DType::Bool && subexpr.dtype() != DType::Int64;
         });
}

/// Returns whether `stmt` defines an index temporary that the front end introduced.
bool is_temporary_index(const Stmt& stmt) {
  const auto* let = stmt.as<Let>();
  return let != nullptr && !is_float(let->var.dtype()) && (let->var.name() == "t" || let->var.name() == "index") &&
         !stmt->loc.label && !has_tiles({stmt});
}

class Canonicalizer final : public Rewriter {
 public:
  explicit Canonicalizer(const Function& function) : ranges_(function) {
    walk_exprs(function.body, [&](const Expr& expr) { ++use_counts_[expr.get()]; });
  }

  Block visit_block(const Block& stmts) override {
    Block out;
    for (auto it = stmts.begin(); it != stmts.end(); ++it) {
      const auto* let = it->as<Let>();
      const Expr value =
          let != nullptr && ranges_.is_fixed(let->var) && !(*it)->loc.label ? visit_expr(let->value) : Expr();
      if (value && (((analysis::is_small_polynomial(value) || is_small_condition(value)) && ranges_.is_fixed(value)) ||
                    (value->node_count <= max_inlined_index_size && is_used_immediately({it, stmts.end()})))) {
        add_replacement(let->var, value);
      } else {
        visit_stmt(*it, out);
      }
    }
    return out;
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    Stmt result = rebuild_node(stmt);
    if (result.as<For>() != nullptr)
      result = map_blocks(result, [](const Block& body) { return remove_continues(body, max_rewritten_continues); });
    const auto min_max_update = result.as<If>() != nullptr ? as_min_max_update(*result.as<If>()) : std::nullopt;
    out.push_back(min_max_update ? Stmt(*min_max_update, stmt->loc) : result);
  }

 private:
  /// Returns whether `stmts[0]` defines an index temporary whose uses are all in the run of such definitions that
  /// follows it, or in the first statement after that run.
  bool is_used_immediately(std::span<const Stmt> stmts) {
    if (!is_temporary_index(stmts[0])) return false;
    const Var& var = stmts[0].as<Let>()->var;
    int use_count = 0;
    for (const Stmt& stmt : stmts.subspan(1, std::min<std::size_t>(stmts.size() - 1, max_inlined_index_size))) {
      bool is_scalar_stmt =
          stmt.as<For>() == nullptr && !get_declared_buffer(stmt).first && stmt.as<CopyOut>() == nullptr;
      for_each_operand(stmt, [&](const Expr& operand) {
        walk_preorder(operand, [&](const Expr& subexpr) {
          use_count += static_cast<int>(subexpr.get() == var.get());
          is_scalar_stmt &= !subexpr.is_tile();
        });
      });
      if (!is_scalar_stmt || !is_temporary_index(stmt))
        return is_scalar_stmt && use_count > 0 && use_count == use_counts_[var.get()];
    }
    return false;
  }

  analysis::RangeAnalysis ranges_;
  std::unordered_map<StorageId, int> use_counts_;
};

}  // namespace

Block canonicalize(const Function& function) { return Canonicalizer(function).visit_block(function.body); }

}  // namespace kiln::schedule
