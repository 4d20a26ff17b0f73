// The functions and attributes that the language defines in C++.
#pragma once

#include "frontend/semantics/call_arguments.h"

namespace kiln::frontend {

/// Returns whether `path`, such as "kiln.exp" or "len", names a builtin function.
bool is_builtin(const std::string& path);
std::vector<std::string> list_builtin_paths();

/// Calls the builtin `path`, which must be the path of a `Symbol` that `resolve_symbol` returned.
Value call_builtin(Emitter& out, const std::string& path, CallArguments arguments);

/// Returns the attribute `name` of `object`, which is a number, a tile, an array or a dtype.
Value get_attribute(Emitter& out, const Value& object, const std::string& name);

/// Returns whether `value` is a declaration that `kiln.extern` created.
bool is_extern(const Value& value);
Value call_extern(Emitter& out, const Value& declaration, const CallArguments& arguments);

}  // namespace kiln::frontend
