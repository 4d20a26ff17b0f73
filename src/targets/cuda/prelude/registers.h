// Lane-wise application of a scalar function. A GPU thread has one lane, so it is a direct call.
#pragma once

#include "prelude/core.h"

namespace kiln {

template <auto function, class... V>
auto apply_per_lane(V... operands) {
  return function(operands...);
}

}  // namespace kiln
