// Binding of a call's arguments to parameters by Python's rules, for hosts that accept keyword arguments.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kiln/error.h"
#include "kiln/format.h"
#include "kiln/source.h"

namespace kiln {

/// Returns the argument bound to each of `parameters`, or nullopt where the default applies. Throws LaunchError if
/// `positional` and `keywords` do not match the signature of `callee`.
template <class T>
std::vector<std::optional<T>> bind_parameters(std::string_view callee, std::span<const Parameter> parameters,
                                              std::span<const T> positional,
                                              std::span<const std::pair<std::string, T>> keywords) {
  const auto reject_call = [&](const std::string& reason) {
    std::string names;
    for (const Parameter& parameter : parameters) names += (names.empty() ? "" : ", ") + parameter.name;
    throw LaunchError("wrong-arguments", "`" + std::string(callee) + "(" + names + ")` " + reason);
  };
  const std::size_t max_positional_count = std::ranges::count(parameters, false, &Parameter::keyword_only);
  if (positional.size() > max_positional_count)
    reject_call("takes " + format_count(max_positional_count, "argument", "arguments") + ", but got " +
                std::to_string(positional.size()));
  std::vector<std::optional<T>> bound_values(parameters.size());
  std::ranges::copy(positional, bound_values.begin());
  for (const auto& [name, value] : keywords) {
    const std::size_t parameter_index = std::ranges::find(parameters, name, &Parameter::name) - parameters.begin();
    if (parameter_index == parameters.size()) reject_call("has no parameter `" + name + "`");
    if (bound_values[parameter_index]) reject_call("got `" + name + "` twice");
    bound_values[parameter_index] = value;
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!bound_values[i] && !parameters[i].default_value) reject_call("needs a value for `" + parameters[i].name + "`");
  }
  return bound_values;
}

}  // namespace kiln
