// The types and limits of the C headers under NVRTC. It replaces each standard header for a unit that does not need
// library.h, which takes seconds to compile.
#pragma once

#include <cuda/std/cfloat>
#include <cuda/std/climits>
#include <cuda/std/cstdint>

using cuda::std::int16_t, cuda::std::int32_t, cuda::std::int64_t, cuda::std::int8_t, cuda::std::intptr_t;
using cuda::std::uint16_t, cuda::std::uint32_t, cuda::std::uint64_t, cuda::std::uint8_t, cuda::std::uintptr_t;
