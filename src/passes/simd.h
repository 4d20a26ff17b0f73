#pragma once

#include "kiln/dtype.h"

namespace kiln::passes {

/// The properties of a target's vector unit that passes depend on. For example, AVX2 is `Simd{32, 16}`.
struct Simd {
  int vector_bytes;
  int register_count;

  /// Returns whether the target has mask registers, so that a masked store costs no more than an unmasked one.
  [[nodiscard]] bool has_masks() const { return vector_bytes == 64; }
  [[nodiscard]] int get_lane_count(DType dtype) const { return vector_bytes / get_dtype_size(dtype); }
};

}  // namespace kiln::passes
