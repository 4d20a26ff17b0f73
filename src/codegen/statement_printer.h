// Prints the statements whose syntax is the same in C++ for the CPU and in CUDA C++.
#pragma once

#include "codegen/cpp_expressions.h"
#include "ir/effects.h"
#include "runtime/site.h"

namespace kiln::codegen {

class StatementPrinter {
 public:
  virtual ~StatementPrinter() = default;

 protected:
  StatementPrinter(const ir::Function& function, bool is_cuda)
      : function_(function), effects_(compute_effects(function.body)), formatter_(is_cuda), loc_(function.loc) {}

  void write_line(std::string_view text);
  void open_scope(const std::string& header);
  void close_scope(std::string_view suffix = "");

  std::string format_declaration(const ir::Expr& var);
  /// Returns a literal or a constant variable that holds the current value of `value`.
  std::string bind_to_constant(const ir::Expr& value, const std::string& name_hint);
  /// Registers a report site, and returns its index followed by its values. `lane` selects the element of vector
  /// values.
  std::vector<std::string> add_site(runtime::Site::Action action, const std::string& kind, const ir::Message& message,
                                    const std::string& lane = "0");

  virtual void print_node(const ir::Block& block);
  void print_node(const ir::Let& node);
  void print_node(const ir::Assign& node);
  void print_node(const ir::Store& node);
  void print_node(const ir::Evaluate& node);
  void print_node(const ir::Loop& node);
  void print_node(const ir::If& node);
  void print_node(ir::Jump jump);
  virtual void print_node(const ir::For& loop);
  virtual void print_node(const ir::Allocate& node) = 0;
  virtual void print_node(const ir::Assert& node) = 0;
  virtual void print_node(const ir::Print& node) = 0;
  virtual void print_node(const ir::Invoke& node) = 0;

  /// Prints the `body` of a loop and closes the loop's scope.
  virtual void print_loop_body(const ir::Block& body);
  virtual std::string format_return() = 0;

  const ir::Function& function_;
  ir::Effects effects_;
  CppExpressionFormatter formatter_;
  LineWriter out_{2};
  std::vector<SourceLoc> line_locations_;  ///< The source location of each printed line.
  std::vector<runtime::Site> sites_;
  SourceLoc loc_;
};

}  // namespace kiln::codegen
