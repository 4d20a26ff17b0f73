// Conversions from the C API's launch arguments to their C++ types, and from exceptions to status codes.
#pragma once

#include "kiln/c_runtime.h"
#include "kiln/launch.h"

namespace kiln::runtime {

// These conversions throw LaunchError for a null pointer or a field that is out of range.
DType dtype_from_c(std::int32_t dtype);
ArrayView from_c(const kiln_array* array);
Grid from_c(const kiln_grid* grid);

/// Returns the status that `kiln_record_current_exception` last recorded on this thread.
kiln_status get_last_status();

}  // namespace kiln::runtime
