// Traversal and rewriting of the IR.
#pragma once

#include <functional>
#include <unordered_map>

#include "ir/stmt.h"

namespace kiln::ir {

using ExprVisitor = std::function<void(const Expr&)>;
using StmtVisitor = std::function<void(const Stmt&)>;
using ExprMapper = std::function<Expr(const Expr&)>;

void for_each_operand(const Expr& expr, const ExprVisitor& visit);
/// Visits the direct operands of `stmt`, excluding the expressions in its nested blocks.
void for_each_operand(const Stmt& stmt, const ExprVisitor& visit);
void for_each_block(const Stmt& stmt, const std::function<void(const Block&)>& visit);

/// Visits `expr` and all its subexpressions in preorder, including the extents of variables.
void walk_preorder(const Expr& expr, const ExprVisitor& visit);
/// Visits every statement of `block`, at any depth, in preorder.
void walk_preorder(const Block& block, const StmtVisitor& visit);
void walk_exprs(const Block& block, const ExprVisitor& visit);

bool contains(const Expr& expr, const std::function<bool(const Expr&)>& predicate);
bool contains(const Block& block, const std::function<bool(const Stmt&)>& predicate);
bool uses_var(const Expr& expr, const Expr& var);
/// Returns whether `expr` contains a tile or a load.
bool reads_memory(const Expr& expr);
/// Returns whether `block` contains a statement of type `Node` at any depth.
template <class Node>
bool contains(const Block& block) {
  return contains(block, [](const Stmt& stmt) { return stmt.as<Node>() != nullptr; });
}

/// Returns the variable that `stmt` declares, or null.
const Var* get_declared_var(const Stmt& stmt);
/// Returns the buffer that `stmt` declares and its shape, or a pair of nulls.
std::pair<Buffer, const Shape*> get_declared_buffer(const Stmt& stmt);

/// Applies `mapper` to each direct operand. Returns the original node if no operand changes.
Expr map_operands(const Expr& expr, const ExprMapper& mapper);
Stmt map_operands(const Stmt& stmt, const ExprMapper& mapper);
Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& mapper);
/// Returns `stmt` with empty nested blocks, which leaves the header of a loop or branch.
Stmt remove_nested_stmts(const Stmt& stmt);

/// The base class of IR transformations. By default it copies the IR and applies the `add_replacement` substitutions.
class Rewriter {
 public:
  virtual ~Rewriter() = default;

  virtual Block visit_block(const Block& stmts);
  /// Appends the rewritten form of `statement`, which may be any number of statements, to `out`.
  virtual void visit_stmt(const Stmt& statement, Block& out) { out.push_back(rebuild_node(statement)); }
  virtual Expr visit_expr(const Expr& expression) { return rebuild_node(expression); }
  /// Called for each access after its operands and buffer have been rewritten.
  virtual void visit_access(Access& /*access*/) {}

  void add_replacement(const Expr& var, Expr value) { var_replacements_[var.get()] = {var, std::move(value)}; }
  void add_replacement(const Buffer& buffer, Buffer replacement) {
    buffer_replacements_[buffer] = std::move(replacement);
  }

 protected:
  /// Returns the node with its children rewritten.
  Stmt rebuild_node(const Stmt& stmt);
  Expr rebuild_node(const Expr& expr);
  /// Returns the variable to declare in place of `var`. The default keeps `var` unless its extents change.
  virtual Var declare_var(const Var& var);
  /// Called before each nested block of a statement is rewritten. The statement's other fields are already rewritten.
  virtual void enter_block(const StmtKind& /*kind*/, const Block& /*inner*/) {}

 private:
  template <class Kind>
  bool rewrite_fields(Kind& kind);

  /// Each entry keeps its key alive, so that a later variable cannot reuse the key's address.
  std::unordered_map<const ExprNode*, std::pair<Expr, Expr>> var_replacements_;
  std::unordered_map<Buffer, Buffer> buffer_replacements_;
};

/// A rewriter that creates a new variable for each declaration, so that the copy can coexist with the original.
class Cloner : public Rewriter {
 protected:
  Var declare_var(const Var& var) override;
};

Expr substitute_var(const Expr& expr, const Expr& var, Expr value);
/// Replaces `var` by `value` in `block`, and clones its declarations so that the copy can coexist with the original.
Block substitute_var(const Block& block, const Expr& var, Expr value);

}  // namespace kiln::ir
