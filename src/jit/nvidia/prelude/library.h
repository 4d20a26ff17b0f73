// Replaces each standard library header under NVRTC, by forwarding to libcu++.
#pragma once

#include <cuda/std/array>
#include <cuda/std/cmath>
#include <cuda/std/limits>
#include <cuda/std/tuple>
#include <cuda/std/type_traits>
#include <cuda/std/utility>
#if __has_include(<cuda/std/algorithm>)
#include <cuda/std/algorithm>
#endif

#include "kiln_c_library.h"

namespace std {
using namespace cuda::std;
}
