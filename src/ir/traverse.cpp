#include "ir/traverse.h"

#include "ir/build.h"
#include "ir/operands.h"
#include "support/overloaded.h"

namespace kiln::ir {
namespace {

template <class Kind>
auto* find_declared_var_field(Kind& kind) {
  using Result = std::conditional_t<std::is_const_v<Kind>, const Var*, Var*>;
  if (auto* let = std::get_if<Let>(&kind)) return Result(&let->var);
  if (auto* loop = std::get_if<For>(&kind)) return Result(&loop->index);
  if (auto* atomic = std::get_if<Atomic>(&kind)) return Result(&atomic->old_value);
  if (auto* invoke = std::get_if<Invoke>(&kind); invoke != nullptr && invoke->result) return Result(&invoke->result);
  return Result(nullptr);
}

template <class Kind>
bool map_operands_in_place(Kind& kind, const ExprMapper& mapper) {
  bool has_changed = false;
  for_each_field<Expr>(kind, [&](Expr& operand) {
    Expr mapped_operand = mapper(operand);
    has_changed |= mapped_operand.get() != operand.get();
    operand = std::move(mapped_operand);
  });
  return has_changed;
}

}  // namespace

void for_each_operand(const Expr& expr, const ExprVisitor& visit) { for_each_field<Expr>(expr->kind, visit); }
void for_each_operand(const Stmt& stmt, const ExprVisitor& visit) { for_each_field<Expr>(stmt->kind, visit); }
void for_each_block(const Stmt& stmt, const std::function<void(const Block&)>& visit) {
  for_each_field<Block>(stmt->kind, visit);
}

void walk_preorder(const Expr& expr, const ExprVisitor& visit) {
  visit(expr);
  const auto walk_operand = [&](const Expr& operand) { walk_preorder(operand, visit); };
  if (expr.as<Variable>() != nullptr) {
    for_each_field<Expr>(expr.shape(), walk_operand);
  } else {
    for_each_field<Expr>(expr->kind, walk_operand);
  }
}

void walk_preorder(const Block& block, const StmtVisitor& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    for_each_field<Block>(stmt->kind, [&](const Block& nested_block) { walk_preorder(nested_block, visit); });
  }
}

void walk_exprs(const Block& block, const ExprVisitor& visit) {
  walk_preorder(block, [&](const Stmt& stmt) {
    for_each_operand(stmt, [&](const Expr& operand) { walk_preorder(operand, visit); });
  });
}

bool contains(const Expr& expr, const std::function<bool(const Expr&)>& predicate) {
  bool has_match = false;
  walk_preorder(expr, [&](const Expr& subexpr) { has_match = has_match || predicate(subexpr); });
  return has_match;
}

bool contains(const Block& block, const std::function<bool(const Stmt&)>& predicate) {
  bool has_match = false;
  walk_preorder(block, [&](const Stmt& stmt) { has_match = has_match || predicate(stmt); });
  return has_match;
}

bool uses_var(const Expr& expr, const Expr& var) {
  return contains(expr, [&](const Expr& subexpr) { return subexpr.get() == var.get(); });
}

bool reads_memory(const Expr& expr) {
  return contains(expr, [](const Expr& subexpr) { return subexpr.is_tile() || subexpr.as<Load>() != nullptr; });
}

const Var* get_declared_var(const Stmt& stmt) { return find_declared_var_field(stmt->kind); }

std::pair<Buffer, const Shape*> get_declared_buffer(const Stmt& stmt) {
  if (const auto* allocate = stmt.as<Allocate>()) return {allocate->buffer, &allocate->shape};
  if (const auto* alias = stmt.as<Alias>()) return {alias->buffer, &alias->shape};
  return {};
}

Expr map_operands(const Expr& expr, const ExprMapper& mapper) {
  ExprKind kind = expr->kind;
  return map_operands_in_place(kind, mapper) ? make_expr(std::move(kind)) : expr;
}

Stmt map_operands(const Stmt& stmt, const ExprMapper& mapper) {
  StmtKind kind = stmt->kind;
  return map_operands_in_place(kind, mapper) ? Stmt(std::move(kind), stmt->loc) : stmt;
}

Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& mapper) {
  if (stmt.as<For>() == nullptr && stmt.as<If>() == nullptr && stmt.as<Loop>() == nullptr) return stmt;
  StmtKind kind = stmt->kind;
  for_each_field<Block>(kind, [&](Block& nested_block) { nested_block = mapper(nested_block); });
  return {std::move(kind), stmt->loc};
}

Stmt remove_nested_stmts(const Stmt& stmt) {
  return map_blocks(stmt, [](const Block&) { return Block(); });
}

Block Rewriter::visit_block(const Block& stmts) {
  Block out;
  for (const Stmt& statement : stmts) visit_stmt(statement, out);
  return out;
}

template <class Kind>
bool Rewriter::rewrite_fields(Kind& kind) {
  bool has_changed = map_operands_in_place(kind, [&](const Expr& operand) { return visit_expr(operand); });
  for_each_field<Buffer>(kind, [&](Buffer& buffer) {
    const auto it = buffer_replacements_.find(buffer);
    if (it == buffer_replacements_.end()) return;
    buffer = it->second;
    has_changed = true;
  });
  for_each_field<Access>(kind, [&](Access& buffer_access) {
    visit_access(buffer_access);
    has_changed = true;
  });
  return has_changed;
}

Expr Rewriter::rebuild_node(const Expr& expr) {
  if (expr.as<Literal>() != nullptr) return expr;
  if (expr.as<Variable>() != nullptr) {
    const auto it = var_replacements_.find(expr.get());
    return it == var_replacements_.end() ? expr : it->second.second;
  }
  ExprKind kind = expr->kind;
  return rewrite_fields(kind) ? make_expr(std::move(kind)) : expr;
}

Stmt Rewriter::rebuild_node(const Stmt& stmt) {
  StmtKind kind = stmt->kind;
  rewrite_fields(kind);
  if (Var* var = find_declared_var_field(kind)) *var = declare_var(*var);
  if (auto* assign = std::get_if<Assign>(&kind)) static_cast<Expr&>(assign->var) = rebuild_node(assign->var);
  if (auto* alias = std::get_if<Alias>(&kind); alias != nullptr && buffer_replacements_.contains(alias->buffer->base)) {
    const Buffer old_buffer = alias->buffer;
    alias->buffer = make_buffer(old_buffer->name, old_buffer->dtype, buffer_replacements_.at(old_buffer->base));
    add_replacement(old_buffer, alias->buffer);
  }
  for_each_field<Block>(kind, [&](Block& nested_block) {
    enter_block(kind, nested_block);
    nested_block = visit_block(nested_block);
  });
  return {std::move(kind), stmt->loc};
}

Var Rewriter::declare_var(const Var& var) {
  Shape shape;
  for (const Expr& extent : var.shape()) shape.push_back(visit_expr(extent));
  if (are_identical(shape, var.shape())) return var;
  Var reshaped_var(var.name(), var.dtype(), std::move(shape));
  add_replacement(var, reshaped_var);
  return reshaped_var;
}

Var Cloner::declare_var(const Var& var) {
  Shape shape;
  for (const Expr& extent : var.shape()) shape.push_back(visit_expr(extent));
  Var cloned_var(var.name(), var.dtype(), std::move(shape));
  add_replacement(var, cloned_var);
  return cloned_var;
}

Expr substitute_var(const Expr& expr, const Expr& var, Expr value) {
  Rewriter rewriter;
  rewriter.add_replacement(var, std::move(value));
  return rewriter.visit_expr(expr);
}

Block substitute_var(const Block& block, const Expr& var, Expr value) {
  Cloner cloner;
  cloner.add_replacement(var, std::move(value));
  return cloner.visit_block(block);
}

}  // namespace kiln::ir
