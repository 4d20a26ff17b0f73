// The microarchitecture levels of the x86-64 psABI. Each level includes the instructions of all lower levels.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace kiln::runtime {

inline constexpr std::array<std::string_view, 4> cpu_levels{"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"};

/// Returns the index of `name` in `cpu_levels`, or nullopt if it is not a level.
inline std::optional<int> find_cpu_level(std::string_view name) {
  const auto it = std::ranges::find(cpu_levels, name);
  return it != cpu_levels.end() ? std::optional<int>(it - cpu_levels.begin()) : std::nullopt;
}

/// Returns the highest level that the host processor supports, or nullopt if it is not x86-64.
std::optional<int> detect_host_cpu_level();

/// Throws LaunchError if `host_level` is below `required_level`. `code_name` identifies the code in the message.
void check_cpu_level(std::string_view code_name, int required_level, std::optional<int> host_level);

}  // namespace kiln::runtime
