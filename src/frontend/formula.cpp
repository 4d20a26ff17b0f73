#include "frontend/formula.h"

#include "frontend/elaborator.h"
#include "frontend/semantics/conversions.h"
#include "frontend/syntax/lexer.h"
#include "frontend/syntax/parser.h"

namespace kiln::frontend {
namespace {

struct KilnModuleScope final : Scope {
  std::optional<Constant> lookup(std::span<const std::string> path) override {
    return path.size() == 1 && path[0] == "kiln" ? std::optional(Symbol{"kiln"}) : std::nullopt;
  }
};

}  // namespace

Formula evaluate_formula(const std::string& text, const std::map<std::string, Value>& names) {
  const auto file = syntax::make_source_file({text, "<expression>"});
  Emitter out;
  KilnModuleScope scope;
  const Value value = Elaborator(out).evaluate_standalone(syntax::parse_expression(file), file, scope, names);
  if (!value.is<NumericValue>() || value.as<NumericValue>()->expr.is_tile())
    throw_error({file}, "wrong-type", "this expression must be a scalar, but it is {}", describe_value(value));
  return {*value.as<NumericValue>(), out.finalize_body()};
}

View make_full_view(const ir::Buffer& buffer, const ir::Shape& shape) { return Emitter().make_view(buffer, shape); }

}  // namespace kiln::frontend
