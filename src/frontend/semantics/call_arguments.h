// The arguments of a call in a kernel.
#pragma once

#include <span>

#include "frontend/semantics/emitter.h"
#include "kiln/source.h"

namespace kiln::frontend {

struct CallArguments {
  std::vector<Value> positional;
  std::vector<std::pair<std::string, Value>> keywords;
};

/// Returns one value for each of `parameters`, taken from `arguments` or from the parameter's default.
std::vector<Value> bind_arguments(const Emitter& out, std::string_view callee, std::span<const Parameter> parameters,
                                  const CallArguments& arguments);

}  // namespace kiln::frontend
