#pragma once

#include <bit>
#include <cstdint>

namespace kiln::runtime {

/// A range over the indices of the set bits of a mask, in ascending order. It is its own iterator.
struct LaneMask {
  std::uint64_t bits;

  [[nodiscard]] LaneMask begin() const { return *this; }
  static LaneMask end() { return {0}; }
  int operator*() const { return std::countr_zero(bits); }
  void operator++() { bits &= bits - 1; }
  bool operator==(const LaneMask&) const = default;
};

}  // namespace kiln::runtime
