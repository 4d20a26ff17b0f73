// A parsed function and its enclosing scope, before type checking.
#pragma once

#include "frontend/syntax/name_flow.h"
#include "ir/function.h"
#include "kiln/scope.h"
#include "kiln/source.h"

namespace kiln {

/// The type that an annotation declares for a parameter or a local tensor.
struct Declaration {
  enum class Kind : std::uint8_t {
    Any,
    Constant,  ///< `kiln.ConstExpr`; `text` is the Python type, if one is given.
    Fixed,     ///< `kiln.Fixed[text]`: a constant of a printed function, already folded into its body.
    Scalar,    ///< `int`, `float`, `bool` or a dtype.
    Array,     ///< `kiln.Var[...]`.
    Flat,      ///< `kiln.GlobalAddress`.
  };
  Kind kind = Kind::Any;
  std::optional<DType> dtype;
  bool is_weak = false;
  std::vector<std::variant<std::string, ir::Expr>> shape;
  std::optional<ir::ParamRole> role;
  std::string text;
  std::string scope;
};

/// A parsed function with its scope. `frontend::define_function` creates it.
struct Definition {
  std::shared_ptr<const SourceFile> file;
  syntax::Function function;
  syntax::NameFlow name_flow{function};
  std::shared_ptr<Scope> scope;
  JitOptions options;
  std::vector<Parameter> parameters;
  std::vector<Declaration> declarations;
  std::uint64_t id = ir::allocate_unique_id();
  bool is_library = false;  ///< Part of the standard library: errors are reported at the user's call site.

  [[nodiscard]] SourceLoc make_loc(std::size_t offset) const { return {file, offset}; }
};

}  // namespace kiln
