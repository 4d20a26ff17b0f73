// The state behind the handles of kiln/tensor.h.
#pragma once

#include "frontend/formula.h"
#include "ir/function.h"
#include "kiln/tensor.h"

namespace kiln {

struct Term::State : frontend::Formula {
  std::vector<std::shared_ptr<const Tensor::State>> inputs;  ///< The tensors that the term reads.
  std::vector<ir::Var> extents;                              ///< The symbolic extents that the term uses.
  int depth = 0;

  /// Adds the prologue, inputs and extents of `other`, skipping duplicates.
  void add_dependencies(const State& other);
};

struct Tensor::State {
  ir::Buffer buffer;
  std::vector<Term> shape;
  std::vector<ir::Var> axes;
  ir::Block loop_nest;       ///< Empty for a placeholder.
  Term::State dependencies;  ///< Only `inputs` and `extents` are used.
  int stage_depth = 1;       ///< Length of the longest dependency chain that ends in this tensor.

  [[nodiscard]] ir::Shape get_extents() const;
};

namespace frontend {

/// Throws CompileError unless `name` is an identifier, since it appears in printed programs and as a keyword.
void require_identifier(const std::string& name);
/// Converts `term` to a non-negative int64 extent.
Term to_extent(const Term& term);
/// Like `evaluate_formula`, with operand `i` named `a<i>`. Its errors have no source location.
Term evaluate_with_operands(const std::string& text, const std::vector<Term>& operands,
                            std::map<std::string, Value> names = {});

/// Returns one function that computes `tensors` and the stages that they depend on.
ir::Function assemble_function(const std::vector<Tensor>& tensors, const std::string& name);

}  // namespace frontend
}  // namespace kiln
