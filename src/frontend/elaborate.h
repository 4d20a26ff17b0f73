// Elaboration of a definition and its arguments to IR: constant evaluation, type checking and inlining in one walk.
#pragma once

#include "frontend/semantics/definition.h"
#include "kiln/launch.h"

namespace kiln::frontend {

/// The elaborated function, and what it depends on besides its arguments' dtypes, ranks and compile-time values.
struct Elaboration {
  struct UnitAxis {
    std::size_t argument_index;
    int axis;
    bool is_unit;
  };

  ir::Function function;
  std::vector<Constant::Function> definitions;  ///< The functions whose scopes resolved free names.
  std::vector<UnitAxis> unit_axes;              ///< The extents that broadcasting tested for being 1.
};

/// Elaborates `definition`. `arguments` has one entry per parameter, or is nullopt if all have declared types.
Elaboration elaborate_function(const Constant::Function& definition, std::optional<Arguments> arguments);

void set_options(ir::Function& function, const JitOptions& options);

/// Evaluates `node` in `scope`. Throws CompileError unless its value is known at compile time.
Constant evaluate_constant(const syntax::Node& node, const std::shared_ptr<const SourceFile>& file, Scope& scope);

}  // namespace kiln::frontend
