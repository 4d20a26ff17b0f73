// The argument for a `CUtensorMap` parameter of a CUDA C++ kernel.
#pragma once

#include "kiln/array.h"

namespace kiln {

/// Returns `array` as a tensor map, whose copies move boxes of the extents `box`, in the array's axis order.
/// `swizzle_bytes` is 0, 32, 64 or 128. Throws LaunchError if a GPU does not accept this layout.
ArrayView make_tensor_map(const ArrayView& array, std::span<const std::int64_t> box, std::int64_t swizzle_bytes = 0);

}  // namespace kiln
