#include "frontend/symbols.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "frontend/builtins/builtins.h"
#include "frontend/module.h"
#include "kiln/kernel.h"

namespace kiln::frontend {
namespace {

std::optional<Value> resolve_constant(std::string_view name) {
  if (const auto dtype = parse_dtype(name)) return *dtype;
  if (name == "int_") return DType::Int64;
  if (name == "bool_") return DType::Bool;
  if (name == "newaxis") return None();
  if (name == "inf") return make_python_float(INFINITY);
  if (name == "nan") return make_python_float(NAN);
  if (name == "pi") return make_python_float(std::numbers::pi);
  if (name == "e") return make_python_float(std::numbers::e);
  return std::nullopt;
}

}  // namespace

std::optional<Value> resolve_symbol(const std::string& path) {
  static constexpr std::string_view reserved_paths[] = {
      "kiln", "math", "numpy", "str", "kiln.Var", "kiln.Fixed", "kiln.ConstExpr", "kiln.GlobalAddress"};
  if (std::ranges::count(reserved_paths, path) > 0 || is_builtin(path)) return Symbol{path};
  const std::size_t dot_index = path.find('.');
  if (dot_index == std::string::npos) return std::nullopt;
  const std::string name = path.substr(dot_index + 1);
  if (path.starts_with("math.") || path.starts_with("numpy.")) return resolve_symbol("kiln." + name);
  if (!path.starts_with("kiln.") || name.starts_with('_')) return std::nullopt;
  if (auto constant = resolve_constant(name)) return constant;
  if (auto function = get_standard_library().find_function(name)) return function;
  return std::nullopt;
}

Value find_method(const Emitter& out, const Value& tensor, const std::string& name) {
  static constexpr std::string_view methods[] = {
      "all",  "any", "argmax", "argmin", "argsort", "astype",  "clip", "copy",      "cumsum", "max",
      "mean", "min", "prod",   "ravel",  "reshape", "squeeze", "sum",  "transpose", "var",    "view"};
  const auto function = std::ranges::count(methods, name) > 0 ? resolve_symbol("kiln." + name) : std::nullopt;
  if (!function) {
    out.throw_error("unknown-attribute", "{} has no method `{}`; its methods are {}", describe_value(tensor), name,
                    fmt::join(methods, ", "));
  }
  return *function;
}

}  // namespace kiln::frontend

std::vector<std::string> kiln::get_language_names() {
  std::vector<std::string> names = frontend::get_standard_library().get_function_names();
  std::erase_if(names, [](const std::string& name) { return name.starts_with('_'); });
  for (const std::string& path : frontend::list_builtin_paths()) {
    if (path.starts_with("kiln.")) names.push_back(path.substr(5));
  }
  return names;
}
