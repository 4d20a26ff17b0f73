#include "frontend/define_function.h"

#include "frontend/declaration.h"
#include "frontend/elaborate.h"

namespace kiln::frontend {
namespace {

/// Returns the annotation of `parameter`, from the signature or from `name: ...` at the top level of the body.
const syntax::Node* find_annotation_node(const syntax::Function& function, const syntax::Parameter& parameter) {
  if (parameter.annotation) return &*parameter.annotation;
  for (const syntax::Statement& statement : function.body) {
    const bool is_declaration = statement.kind == syntax::Statement::Kind::Declare && statement.parts.size() == 2;
    if (is_declaration && statement.parts[0].text == parameter.name) return &statement.parts[1];
  }
  return nullptr;
}

std::optional<Constant> evaluate_annotation(const Definition& definition, const syntax::Parameter& parameter) {
  if (auto host_value = definition.scope->get_annotation(parameter.name)) return host_value;
  const syntax::Node* annotation_node = find_annotation_node(definition.function, parameter);
  if (annotation_node == nullptr) return std::nullopt;
  try {
    return evaluate_constant(*annotation_node, definition.file, *definition.scope);
  } catch (const CompileError&) {
    // Annotations meant for type checkers may be invalid in Kiln. One in the body is evaluated again when executed.
    return std::nullopt;
  }
}

}  // namespace

std::unique_ptr<Definition> define_function(std::shared_ptr<const SourceFile> file, syntax::Function function,
                                            std::shared_ptr<Scope> scope, JitOptions options) {
  // Not `make_unique`, since `name_flow` refers to the definition's own `function` and so must not be moved.
  std::unique_ptr<Definition> definition(new Definition{
      .file = std::move(file), .function = std::move(function), .scope = std::move(scope), .options = options});
  for (const syntax::Parameter& parameter : definition->function.parameters) {
    std::optional<Constant> default_value = definition->scope->get_default_value(parameter.name);
    if (!default_value && parameter.default_value)
      default_value = evaluate_constant(*parameter.default_value, definition->file, *definition->scope);
    definition->parameters.push_back({parameter.name, parameter.is_keyword_only, std::move(default_value)});
    Emitter out;
    out.loc = definition->make_loc(parameter.offset);
    definition->declarations.push_back(
        to_declaration(out, to_value(evaluate_annotation(*definition, parameter).value_or(None()))));
  }
  return definition;
}

}  // namespace kiln::frontend
