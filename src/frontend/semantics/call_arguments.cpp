#include "frontend/semantics/call_arguments.h"

#include "support/binding.h"

namespace kiln::frontend {

std::vector<Value> bind_arguments(const Emitter& out, std::string_view callee, std::span<const Parameter> parameters,
                                  const CallArguments& arguments) {
  const auto bound_values =
      bind_parameters_at<CompileError, Value>(out.loc, callee, parameters, arguments.positional, arguments.keywords);
  std::vector<Value> values;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    values.push_back(bound_values[i].value_or(to_value(parameters[i].default_value.value_or(None()))));
  }
  return values;
}

}  // namespace kiln::frontend
