// Calls to linked functions. A declaration is the list (kiln.extern, name, result, parameters), so that a host
// language can also construct one.
#include <algorithm>

#include "frontend/builtins/builtins.h"
#include "frontend/builtins/table.h"
#include "frontend/semantics/broadcasting.h"
#include "frontend/semantics/conversions.h"
#include "ir/build.h"
#include "support/text.h"

namespace kiln::frontend {
namespace {

using namespace ir;

constexpr std::string_view extern_symbol = "kiln.extern";

struct ExternParameterType {
  DType dtype;
  bool is_pointer = false;
  bool is_const = false;
};

ExternParameterType parse_parameter_type(Emitter& out, const Value& value) {
  const auto* type_text = value.as<std::string>();
  if (type_text == nullptr || !type_text->ends_with('*')) return {to_dtype(out, value)};
  const bool is_const = type_text->starts_with("const ");
  std::string element_name = type_text->substr(is_const ? 6 : 0);
  element_name.erase(element_name.find_last_not_of(' ', element_name.size() - 2) + 1);
  return {to_dtype(out, element_name), true, is_const};
}

bool is_c_identifier(const std::string& name) {
  const auto is_letter = [](char byte) {
    return byte == '_' || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
  };
  return !name.empty() && is_letter(name[0]) &&
         std::ranges::all_of(name, [&](char byte) { return is_letter(byte) || (byte >= '0' && byte <= '9'); });
}

Expr make_pointer_argument(Emitter& out, const Value& value, const ExternParameterType& type,
                           const std::string& callee) {
  const View view = to_view(out, value, "the argument for a pointer parameter");
  if (view.storage->dtype() != type.dtype)
    out.throw_error("wrong-type", "`{}` takes a pointer to {}, but got {}", callee, type.dtype, describe_value(value));
  // The callee accesses the memory that follows the first element, so the view must be contiguous.
  const auto& axes = view.strided_slice.axes;
  const auto rank = static_cast<int>(view.strided_slice.origin.size());
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const int source_axis = rank - static_cast<int>(axes.size()) + axis;
    if (axes[axis].source_axis != source_axis || !is_int(axes[axis].step, 1) ||
        (axis > 0 && !are_identical(axes[axis].extent, view.storage->shape[source_axis])))
      out.throw_error("not-contiguous", "`{}` takes a pointer, but this view of `{}` is not contiguous", callee,
                      view.name);
  }
  Access first_element{out.get_buffer(view, !type.is_const), view.strided_slice.origin, {}, out.loc};
  for (int axis = rank - static_cast<int>(axes.size()); axis < rank; ++axis)
    first_element.proved_axis_mask |= 1U << axis;
  return make_expr(Address{std::move(first_element), !type.is_const});
}

}  // namespace

bool is_extern(const Value& value) {
  const auto* list = value.as<List>();
  const auto* tag = list != nullptr && list->items.size() == 4 ? list->items[0].as<Symbol>() : nullptr;
  return tag != nullptr && tag->path == extern_symbol;
}

Value call_extern(Emitter& out, const Value& declaration, const CallArguments& arguments) {
  const std::vector<Value>& fields = declaration.as<List>()->items;
  const auto* name = fields[1].as<std::string>();
  if (name == nullptr || !is_c_identifier(*name))
    out.throw_error("bad-declaration", "the name of a linked function must be a C identifier, but it is {}",
                    name != nullptr ? quote_string(*name) : describe_value(fields[1]));
  const std::vector<Value> types = to_items(out, fields[3]);
  if (!arguments.keywords.empty() || arguments.positional.size() != types.size()) {
    out.throw_error("wrong-arguments", "`{}` takes {} by position, but got {}", *name,
                    format_count(types.size(), "argument", "arguments"),
                    arguments.positional.size() + arguments.keywords.size());
  }
  Invoke invoke{.primitive = Primitive::Extern, .operands = std::vector<Expr>(types.size()), .name = *name};
  std::vector<Expr*> value_operands;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const ExternParameterType type = parse_parameter_type(out, types[i]);
    const Value& argument = arguments.positional[i];
    invoke.operands[i] = type.is_pointer ? make_pointer_argument(out, argument, type, *name)
                                         : convert_to_dtype(out, to_numeric(out, argument), type.dtype);
    if (!type.is_pointer) value_operands.push_back(&invoke.operands[i]);
  }
  const Shape shape = broadcast_operands(out, value_operands);
  const auto* type_text = fields[2].as<std::string>();
  if (!fields[2].is<None>() && (type_text == nullptr || *type_text != "void"))
    invoke.result = Var(*name, to_dtype(out, fields[2]), shape);
  out.emit_stmt(invoke);
  return invoke.result ? Value(NumericValue{invoke.result}) : None();
}

void add_extern_builtins(BuiltinTable& table) {
  table.add_builtin("kiln.extern(name, result, parameters)", [](Emitter& /*out*/, BuiltinArguments args) {
    return List{{Symbol{std::string(extern_symbol)}, args[0], args[1], args[2]}};
  });
}

}  // namespace kiln::frontend
