// Serialization of a `Func` in a saved module.
#pragma once

#include "kiln/kernel.h"
#include "support/records.h"

namespace kiln {

/// Serializes `func`. For a function that was loaded, returns the original record unchanged.
Record save_func(const Func& func);
Func load_func(const Record& record);

}  // namespace kiln
