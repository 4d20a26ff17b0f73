// Settings read from environment variables.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace kiln {

/// Returns the value of the environment variable `name`, or nullopt if it is unset or empty.
std::optional<std::string> get_env_string(const char* name);

/// Parses the environment variable `name`. Throws LaunchError unless it is an integer in [min_value, max_value].
std::optional<std::int64_t> get_env_integer(const char* name, std::int64_t min_value, std::int64_t max_value);

}  // namespace kiln
