// Formatting of expressions as kernel language. function_printer.h formats statements.
#pragma once

#include <unordered_map>

#include "ir/function.h"
#include "support/text.h"

namespace kiln::ir {

class ExprPrinter {
 public:
  std::string get_name(const Expr& var);
  std::string get_name(const Buffer& buffer) { return names_.get_name(buffer.get(), buffer->name); }
  std::string reserve_name(const void* object, const std::string& preferred_name) {
    return names_.get_name(object, preferred_name);
  }

  /// Records the `shape` of `buffer`, so that a view of the entire buffer prints as its name.
  void declare_buffer(const Buffer& buffer, const Shape& shape) { shapes_[buffer.get()] = shape; }
  /// Prints `var` as `text` from now on. Only the first call for each `var` has an effect.
  void set_display_text(const Expr& var, const std::string& text) { display_texts_.try_emplace(var.get(), text); }

  std::string format_expr(const Expr& expr) { return format_expr(expr, Precedence::Not); }
  /// Like `format_expr`, but omits the dtype of a literal. Use it where the context determines the dtype.
  std::string format_untyped(const Expr& expr) { return format_untyped(expr, Precedence::Not); }
  /// Like `format_expr`, but appends `.copy()` to a view. Use it for the right side of an assignment.
  std::string format_value(const Expr& expr);
  std::string format_expr_tuple(const std::vector<Expr>& exprs);
  std::string format_region(const Region& region);
  /// Returns `x[i, j]` for an unmasked access to one element, and nullopt for any other `access`.
  std::optional<std::string> format_subscript(const Access& access);
  /// Returns `x, (i, j)`, then `extra_arguments`, then the mask: the arguments of a gather, scatter or atomic.
  std::string format_access_arguments(const Access& access, const std::string& extra_arguments);

 private:
  /// Python's operator precedence levels, lowest first.
  enum class Precedence : std::uint8_t { Not, Compare, Or, Xor, And, Shift, Sum, Product, Unary, Power, Atom };
  struct FormattedExpr {
    std::string text;
    Precedence precedence = Precedence::Atom;
  };

  static Precedence get_precedence(Op op);
  std::string format_expr(const Expr& expr, Precedence min_precedence);
  std::string format_untyped(const Expr& expr, Precedence min_precedence);
  FormattedExpr format_node(const Expr& expr);
  FormattedExpr format_node(const Apply& node);
  FormattedExpr format_node(const Ramp& node);
  std::string format_combiner(const Combiner& combiner);
  std::string format_select(const Apply& node);
  std::string format_range(const Expr& origin, const StridedSlice::Axis& axis, const Expr& source_extent);
  std::string format_strided_slice(std::string source, const Shape& source_shape, const StridedSlice& strided_slice);

  UniqueNames names_{{"kiln", "range", "float", "int", "bool", "print"}};
  std::unordered_map<const BufferNode*, Shape> shapes_;
  std::unordered_map<const ExprNode*, std::string> display_texts_;
};

}  // namespace kiln::ir
