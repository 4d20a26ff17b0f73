// Binding of the arguments of a call that has a source location.
#pragma once

#include "kiln/binding.h"
#include "support/diagnostic.h"

namespace kiln {

/// Like `bind_parameters`, but throws `E` at `loc`.
template <class E, class T>
std::vector<std::optional<T>> bind_parameters_at(const SourceLoc& loc, std::string_view callee,
                                                 std::span<const Parameter> parameters, std::span<const T> positional,
                                                 std::span<const std::pair<std::string, T>> keywords) {
  try {
    return bind_parameters(callee, parameters, positional, keywords);
  } catch (const LaunchError& error) {
    throw_error<E>(loc, error.diagnostic().kind, "{}", error.diagnostic().error.message);
  }
}

}  // namespace kiln
