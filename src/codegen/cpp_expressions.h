// The part of the C++ printer that formats expressions. A tile here is a vector: it has one axis, whose extent is a
// power of two.
#pragma once

#include <map>
#include <set>

#include "ir/function.h"
#include "support/text.h"

namespace kiln::codegen {

class CppExpressionFormatter {
 public:
  explicit CppExpressionFormatter(bool is_cuda) : is_cuda_(is_cuda) {}

  std::string get_name(const ir::Expr& var);
  std::string get_name(const ir::Buffer& buffer);
  /// Returns a unique identifier based on `name_hint`.
  std::string make_unique_name(const std::string& name_hint);
  std::string format_type(const ir::Expr& expr) { return format_type(expr.dtype(), get_lane_count(expr)); }

  std::string format_expr(const ir::Expr& expr) { return format_node(expr).text; }
  /// Like `format_expr`, but parenthesized where needed for use as the operand of any operator.
  std::string format_operand(const ir::Expr& expr);
  /// Returns the statement for `node`, without the trailing semicolon.
  std::string format_store(const ir::Store& node);

  /// Returns `kiln::function(arguments)`, and records the prelude header that defines `function`.
  std::string format_call(std::string_view function, const std::vector<std::string>& arguments);
  /// Returns the includes and type aliases that the text formatted so far needs.
  [[nodiscard]] std::string format_preamble() const;

  // These fields are used only for CUDA.
  std::set<const ir::BufferNode*> unaligned_buffers;  ///< Indexing one of these returns a proxy object.
  std::int64_t reserved_shared_bytes = 0;             ///< The dynamic shared memory that the compiler reserves.

 private:
  struct FormattedExpr {
    std::string text;
    bool is_atom = true;
  };

  /// Returns the lane count of `expr`, or zero for a scalar.
  static int get_lane_count(const ir::Expr& expr);
  std::string format_type(DType dtype, int lane_count);
  /// Formats `expr` as a vector of `lane_count` lanes, broadcasting it if it is a scalar.
  std::string format_broadcast(const ir::Expr& expr, int lane_count);

  FormattedExpr format_node(const ir::Expr& expr);
  FormattedExpr format_node(const ir::Apply& node, int lane_count);
  FormattedExpr format_node(const ir::Load& node, int lane_count);
  FormattedExpr format_infix(const ir::Apply& node, std::string_view symbol);
  /// Formats a float add, subtract or multiply as a call, since CUDA compilers would otherwise fuse across expressions.
  FormattedExpr format_float_arithmetic(const ir::Apply& node);
  FormattedExpr format_comparison(const ir::Apply& node, int lane_count);
  FormattedExpr format_select(const ir::Apply& node, int lane_count);
  FormattedExpr format_cast(const ir::Expr& value, DType dtype);
  FormattedExpr format_function_call(const ir::Apply& node, int lane_count);
  FormattedExpr format_reduction(const ir::Reduce& node);
  std::string format_address(const ir::Buffer& buffer, const ir::Expr& offset);
  /// Formats the location of a vector access: its lowest address if it is contiguous, or else its buffer and offsets.
  std::string format_vector_location(const ir::Access& access);

  bool is_cuda_;
  UniqueNames names_{{}};
  std::vector<std::unique_ptr<char>> unique_name_keys_;
  std::set<std::string_view> headers_{"services"};
  std::map<std::string, std::string> aliases_;
};

}  // namespace kiln::codegen
