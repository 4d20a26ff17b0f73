#include "frontend/declaration.h"

#include "frontend/semantics/conversions.h"
#include "ir/annotations.h"
#include "ir/printer.h"

namespace kiln::frontend {
namespace {

using DeclarationKind = Declaration::Kind;

std::string get_annotation_text(const Value& value) {
  if (const auto* symbol = value.as<Symbol>()) return symbol->path;
  return value.is<std::string>() ? *value.as<std::string>() : "";
}

Declaration parse_array_declaration(Emitter& out, std::span<const Value> items) {
  if (items.size() < 2 || items.size() > 4 || !items[0].is<List>()) {
    out.throw_error("bad-declaration",
                    R"(write `kiln.Var[shape, dtype, role]`, as in `kiln.Var[("n", 4), "float32", "input"]`)");
  }
  Declaration declaration{.kind = DeclarationKind::Array, .dtype = to_dtype(out, items[1])};
  for (const Value& extent : items[0].as<List>()->items) {
    if (const auto* name = extent.as<std::string>()) {
      declaration.shape.emplace_back(*name);
    } else {
      declaration.shape.emplace_back(to_shape(out, List{{make_python_int(to_index(out, extent, "an extent"))}})[0]);
    }
  }
  const std::string role = items.size() > 2 ? get_annotation_text(items[2]) : "cache";
  for (const ir::ParamRole candidate : {ir::ParamRole::Input, ir::ParamRole::Output, ir::ParamRole::InOut}) {
    if (get_role_name(candidate) == role) declaration.role = candidate;
  }
  if (!declaration.role && role != "cache") {
    out.throw_error("bad-declaration", R"(the role must be "input", "output", "inout" or "cache", but it is {})",
                    describe_value(items[2]));
  }
  if (items.size() < 4) return declaration;
  declaration.scope = get_annotation_text(items[3]);
  ir::parse_choice<CompileError>(out.loc, "a scope", ir::scope_names, declaration.scope);
  if (declaration.role && declaration.scope != "global")
    out.throw_error("bad-declaration",
                    R"(the scope of an argument must be "global"; only a "cache" tensor can have another scope)");
  return declaration;
}

}  // namespace

Declaration to_declaration(Emitter& out, const Value& annotation) {
  if (const auto* dtype = annotation.as<DType>()) return {.kind = DeclarationKind::Scalar, .dtype = *dtype};
  const std::vector<Value> items = annotation.is<List>() ? annotation.as<List>()->items : std::vector{annotation};
  if (items.empty() || !items[0].is<Symbol>()) return {};
  const std::string type_name = get_annotation_text(items[0]);
  const std::string type_argument = items.size() > 1 ? get_annotation_text(items[1]) : "";
  if (type_name == "int" || type_name == "float" || type_name == "bool") {
    return {.kind = DeclarationKind::Scalar, .dtype = to_dtype(out, items[0]), .is_weak = true};
  }
  if (type_name == "kiln.ConstExpr") return {.kind = DeclarationKind::Constant, .text = type_argument};
  if (type_name == "kiln.Fixed") return {.kind = DeclarationKind::Fixed, .text = type_argument};
  if (type_name == "kiln.Var") return parse_array_declaration(out, std::span(items).subspan(1));
  if (type_name != "kiln.GlobalAddress") return {};
  return {.kind = DeclarationKind::Flat,
          .dtype = items.size() > 1 ? std::optional(to_dtype(out, items[1])) : std::nullopt};
}

}  // namespace kiln::frontend
