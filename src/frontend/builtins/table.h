// The table in which the files of this directory register builtins.
#pragma once

#include <map>

#include "frontend/semantics/call_arguments.h"

namespace kiln::frontend {

/// One value for each parameter.
using BuiltinArguments = const std::vector<Value>&;
using BuiltinBody = std::function<Value(Emitter&, BuiltinArguments)>;

struct Builtin {
  std::vector<Parameter> parameters;
  std::optional<std::size_t> variadic_index;  ///< The parameter that collects the remaining arguments in a list.
  BuiltinBody body;
};

struct BuiltinTable {
  /// Registers `body` under a `signature` such as "kiln.sum(t, axis?)". `name?` defaults to None; `*name` is variadic.
  void add_builtin(std::string_view signature, BuiltinBody body);

  std::map<std::string, Builtin> entries;
};

void add_elementwise_builtins(BuiltinTable& table);
void add_memory_builtins(BuiltinTable& table);
void add_python_builtins(BuiltinTable& table);
void add_reduction_builtins(BuiltinTable& table);
void add_shape_builtins(BuiltinTable& table);
void add_thread_builtins(BuiltinTable& table);
void add_extern_builtins(BuiltinTable& table);

}  // namespace kiln::frontend
