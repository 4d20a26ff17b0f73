#pragma once

#include <map>

#include "ir/traverse.h"

namespace kiln::ir {

/// Replaces each expression that is structurally equal to a key of `replacements`, outermost first.
struct ExprReplacer final : Rewriter {
  std::map<Expr, Expr, ExprOrder> replacements;

  Expr visit_expr(const Expr& expr) override {
    const auto it = replacements.find(expr);
    return it != replacements.end() ? it->second : rebuild_node(expr);
  }
};

}  // namespace kiln::ir
