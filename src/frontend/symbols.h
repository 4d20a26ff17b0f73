// Resolves the names of the language: its constants, its builtins and the functions of the standard library.
#pragma once

#include "frontend/semantics/emitter.h"

namespace kiln::frontend {

/// Returns the value of `path`, such as "kiln.float32", "math.pi" or "len", or nullopt if the language lacks it.
std::optional<Value> resolve_symbol(const std::string& path);

/// Returns the function that `tensor.name(...)` calls with `tensor` as its first argument.
Value find_method(const Emitter& out, const Value& tensor, const std::string& name);

}  // namespace kiln::frontend
