// A model of shared memory bank conflicts: each of 32 banks serves one 4-byte word per wavefront.
#pragma once

#include <cstdint>

namespace kiln::gpu {

struct WavefrontCounts {
  int ideal_count = 0;     ///< Without conflicts. Wide accesses are served per half or quarter warp.
  int conflict_count = 0;  ///< The additional wavefronts that bank conflicts cause.
};

/// Counts the wavefronts of a warp's access to `bytes` bytes at `addresses[i]`, for each set bit `i` of `lanes`.
WavefrontCounts count_wavefronts(const std::int64_t* addresses, std::uint32_t lanes, int bytes);

}  // namespace kiln::gpu
