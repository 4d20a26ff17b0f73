#include "frontend/builtins/builtins.h"

#include <algorithm>

#include "frontend/builtins/table.h"
#include "ir/build.h"

namespace kiln::frontend {
namespace {

const BuiltinTable& get_builtin_table() {
  static const BuiltinTable table = [] {
    BuiltinTable result;
    add_elementwise_builtins(result);
    add_memory_builtins(result);
    add_python_builtins(result);
    add_reduction_builtins(result);
    add_shape_builtins(result);
    add_thread_builtins(result);
    add_extern_builtins(result);
    return result;
  }();
  return table;
}

Value get_dtype_attribute(const Emitter& out, DType dtype, const std::string& name) {
  if (name == "itemsize") return make_python_int(get_dtype_size(dtype));
  if (name == "name") return std::string(get_dtype_name(dtype));
  if (name == "kind") return std::string(is_float(dtype) ? "f" : get_dtype_name(dtype).substr(0, 1));
  out.throw_error("unknown-attribute",
                  "a dtype has no attribute `{}`; its attributes are `itemsize`, `kind` and `name`", name);
}

}  // namespace

void BuiltinTable::add_builtin(std::string_view signature, BuiltinBody body) {
  const std::size_t open_paren_index = signature.find('(');
  Builtin& builtin = entries[std::string(signature.substr(0, open_paren_index))];
  builtin.body = std::move(body);
  for (std::size_t position = open_paren_index + 1; position + 1 < signature.size();) {
    std::string_view parameter_text = signature.substr(position, signature.find_first_of(",)", position) - position);
    position += parameter_text.size() + 2;
    Parameter parameter{.keyword_only = builtin.variadic_index.has_value()};
    if (parameter_text.starts_with('*')) {
      builtin.variadic_index = builtin.parameters.size();
      parameter_text.remove_prefix(1);
    }
    if (parameter_text.ends_with('?')) {
      parameter.default_value = None();
      parameter_text.remove_suffix(1);
    }
    parameter.name = parameter_text;
    builtin.parameters.push_back(std::move(parameter));
  }
}

bool is_builtin(const std::string& path) { return get_builtin_table().entries.contains(path); }

std::vector<std::string> list_builtin_paths() {
  std::vector<std::string> paths;
  for (const auto& [path, builtin] : get_builtin_table().entries) paths.push_back(path);
  return paths;
}

Value call_builtin(Emitter& out, const std::string& path, CallArguments arguments) {
  const auto it = get_builtin_table().entries.find(path);
  if (it == get_builtin_table().entries.end()) out.throw_error("wrong-type", "`{}` cannot be called", path);
  const Builtin& builtin = it->second;
  std::vector<Value>& positional = arguments.positional;
  if (builtin.variadic_index && positional.size() >= *builtin.variadic_index) {
    const auto first_variadic = positional.begin() + static_cast<std::ptrdiff_t>(*builtin.variadic_index);
    List variadic_arguments{{first_variadic, positional.end()}};
    positional.erase(first_variadic, positional.end());
    const std::string& name = builtin.parameters[*builtin.variadic_index].name;
    const bool is_passed_by_keyword =
        std::ranges::count(arguments.keywords, name, &std::pair<std::string, Value>::first) > 0;
    if (!is_passed_by_keyword || !variadic_arguments.items.empty())
      positional.emplace_back(std::move(variadic_arguments));
  }
  return builtin.body(out, bind_arguments(out, path, builtin.parameters, arguments));
}

Value get_attribute(Emitter& out, const Value& object, const std::string& name) {
  if (const auto* dtype = object.as<DType>()) return get_dtype_attribute(out, *dtype, name);
  if (!object.is_numeric())
    out.throw_error("unknown-attribute", "{} has no attribute `{}` in a kernel", describe_value(object), name);
  const ir::Shape shape = get_value_shape(object);
  if (name == "dtype") return get_value_dtype(object);
  if (name == "ndim") return make_python_int(std::ssize(shape));
  if (name == "size") return make_python_int(compute_element_count(shape));
  if (name == "T") return call_builtin(out, "kiln.transpose", {{object}, {}});
  if (name != "shape") {
    out.throw_error("unknown-attribute",
                    "{} has no attribute `{}`; its attributes are `shape`, `dtype`, `ndim`, `size` and `T`",
                    describe_value(object), name);
  }
  List extents;
  for (const ir::Expr& extent : shape) extents.items.emplace_back(make_python_int(extent));
  return extents;
}

}  // namespace kiln::frontend
