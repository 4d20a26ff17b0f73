// Queries on the integer points that satisfy linear constraints. This is the only user of isl.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kiln::analysis {

/// Constraints in isl's notation over the variables `v0`, `v1` and so on.
struct IntegerSet {
  int variable_count = 0;
  std::vector<std::string> constraints;

  /// Returns whether the set has no points, or nullopt if isl exceeds its operation limit.
  [[nodiscard]] std::optional<bool> is_empty() const;
  /// Returns the lexicographically smallest point with no negative coordinate if there is one, and otherwise any point.
  [[nodiscard]] std::optional<std::vector<std::int64_t>> find_sample_point() const;
};

}  // namespace kiln::analysis
