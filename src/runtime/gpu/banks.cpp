#include "runtime/gpu/banks.h"

#include <algorithm>
#include <array>
#include <bit>

namespace kiln::gpu {

WavefrontCounts count_wavefronts(const std::int64_t* addresses, std::uint32_t lanes, int bytes) {
  constexpr int bank_count = 32;
  const int word_shift = std::countr_zero(std::bit_ceil<unsigned>(std::max(bytes, 4)));
  const int lanes_per_wavefront = std::max(bank_count * 4 >> word_shift, 1);
  WavefrontCounts wavefronts;
  for (int first_lane = 0; first_lane < 32; first_lane += lanes_per_wavefront) {
    std::array<std::int64_t, 32> words{};
    auto* end = words.begin();
    for (int lane = first_lane; lane < first_lane + lanes_per_wavefront; ++lane) {
      if ((lanes >> lane & 1U) != 0) *end++ = addresses[lane] >> word_shift;
    }
    if (end == words.begin()) continue;
    std::sort(words.begin(), end);
    std::array<int, bank_count> words_per_bank{};
    std::for_each(words.begin(), std::unique(words.begin(), end),
                  [&](std::int64_t word) { ++words_per_bank[word & (lanes_per_wavefront - 1)]; });
    ++wavefronts.ideal_count;
    wavefronts.conflict_count += std::ranges::max(words_per_bank) - 1;
  }
  return wavefronts;
}

}  // namespace kiln::gpu
