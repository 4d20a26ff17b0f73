#include "runtime/check/traffic.h"

#include <array>

#include "runtime/gpu/banks.h"
#include "runtime/lane_mask.h"

namespace kiln::runtime {
namespace {

constexpr int sector_bytes = 32;

/// Returns the number of distinct aligned units of `unit_bytes` that contain the `addresses` of the active `lanes`.
std::int64_t count_distinct_units(const abi::Word* addresses, std::uint32_t lanes, int unit_bytes) {
  std::array<abi::Word, abi::warp_size> units{};
  auto* end = units.begin();
  const int unit_shift = std::countr_zero(std::bit_floor<unsigned>(unit_bytes));
  for (const int lane : LaneMask{lanes}) *end++ = addresses[lane] >> unit_shift;
  std::sort(units.begin(), end);
  return std::unique(units.begin(), end) - units.begin();
}

}  // namespace

void Traffic::record_access(bool is_store, int bytes, Origin::Kind memory_kind, const abi::Word* addresses,
                            std::uint32_t lanes) {
  if (bytes == 0 || memory_kind == Origin::Kind::Local) return;
  if (memory_kind == Origin::Kind::Shared) {
    const gpu::WavefrontCounts wavefronts = gpu::count_wavefronts(addresses, lanes, bytes);
    shared_wavefronts_ += wavefronts.ideal_count + wavefronts.conflict_count;
    bank_conflicts_ += wavefronts.conflict_count;
    return;
  }
  GlobalTraffic& traffic = is_store ? stores_ : loads_;
  traffic.requested_bytes += count_distinct_units(addresses, lanes, bytes) * bytes;
  traffic.sector_count += count_distinct_units(addresses, lanes, sector_bytes);
}

void Traffic::record_branch(const abi::Word* conditions, std::uint64_t lanes) {
  std::array<bool, 2> is_side_taken{};
  for (const int lane : LaneMask{lanes}) is_side_taken[conditions[lane] & 1] = true;
  divergent_branches_ += is_side_taken[0] && is_side_taken[1] ? 1 : 0;
}

void Traffic::add_to(Statistics& statistics) const {
  for (const auto& [name, traffic] : {std::pair("load", loads_), std::pair("store", stores_)}) {
    statistics.add(std::string(name) + "_nbytes", traffic.requested_bytes);
    statistics.add(std::string(name) + "_sectors", traffic.sector_count);
  }
  statistics.add("shared_passes", shared_wavefronts_);
  statistics.add("bank_conflicts", bank_conflicts_);
  statistics.add("divergent_branches", divergent_branches_);
}

}  // namespace kiln::runtime
