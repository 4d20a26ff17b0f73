#include "support/environment.h"

#include <charconv>
#include <cstdlib>

#include "support/diagnostic.h"

namespace kiln {

std::optional<std::string> get_env_string(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::int64_t> get_env_integer(const char* name, std::int64_t min_value, std::int64_t max_value) {
  const auto text = get_env_string(name);
  if (!text) return std::nullopt;
  std::int64_t value = 0;
  const char* end = text->data() + text->size();
  const auto parse_result = std::from_chars(text->data(), end, value);
  if (parse_result.ec != std::errc() || parse_result.ptr != end || value < min_value || value > max_value) {
    throw_error<LaunchError>({}, "bad-setting", "{} is \"{}\", but must be an integer from {} to {}", name, *text,
                             min_value, max_value);
  }
  return value;
}

}  // namespace kiln
