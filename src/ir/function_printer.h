// Printing of signatures and statements as kernel language. expr_printer.h formats expressions.
#pragma once

#include <span>

#include "ir/expr_printer.h"
#include "ir/printer.h"

namespace kiln::ir {

class FunctionPrinter {
 public:
  std::string print_function(const Function& function);

  std::vector<PrintedLine> lines;

 protected:
  /// Prints the decorator and signature of `function`, excluding the closing parenthesis.
  void print_signature(const Function& function);
  void print_stmt(const Stmt& stmt);
  std::string format_loop_header(const For& node);
  void print_line(std::string_view text);

  ExprPrinter expr_printer_;
  LineWriter writer_{4};

 private:
  std::string get_param_name(const Param& param);
  std::string format_annotation(const Param& param, const std::string& name);
  std::string format_annotation(const ArrayParam& array, const std::string& name);
  void print_suite(const std::string& header, std::span<const Stmt> body);
  void print_block(std::span<const Stmt> body);
  std::string format_message(const Message& message);
  void print_node(const Let& node);
  void print_node(const Assign& node);
  void print_node(const Allocate& node);
  void print_node(const Alias& node);
  void print_node(const Store& node);
  void print_node(const CopyOut& node);
  void print_node(const Atomic& node);
  void print_node(const For& node);
  void print_node(const Loop& node);
  void print_node(const If& node, std::string_view keyword = "if");
  void print_node(Jump jump);
  void print_node(const Assert& node);
  void print_node(const Print& node);
  void print_node(const Evaluate& node);
  void print_node(const Invoke& node);
  void print_assignment(const Var& var, const Expr& value, std::string_view comment = "");

  SourceLoc loc_;
  Buffer result_buffer_;
};

}  // namespace kiln::ir
