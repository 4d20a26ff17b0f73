// Serialization of the values of a module's `__device__` and `__constant__` variables.
#pragma once

#include "driver/module_state.h"
#include "support/records.h"

namespace kiln {

/// Returns the variables that differ from their initializers. Throws LaunchError if one of them holds an address.
Record save_variables(const Module::State& module);
void load_variables(const Record& record, const Module::State& module);

}  // namespace kiln
