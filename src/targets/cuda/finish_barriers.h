#pragma once

#include "targets/cuda/map_to_threads.h"

namespace kiln::cuda {

/// Lowers each barrier of `kernel` to its final form, and distributes a logical block over its cluster. `is_mapped`
/// means that all threads of a block reach each barrier, unless one has failed.
void finish_barriers(LoweredKernel& kernel, bool is_mapped);

}  // namespace kiln::cuda
