#include "support/text.h"

#include <fmt/format.h>

namespace kiln {

std::string escape_string(std::string_view text) {
  std::string escaped_text;
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') escaped_text += '\\';
    escaped_text += static_cast<unsigned char>(byte) < ' ' ? fmt::format("\\x{:02x}", byte) : std::string(1, byte);
  }
  return escaped_text;
}

std::string quote_string(std::string_view text) { return '"' + escape_string(text) + '"'; }

const std::string& UniqueNames::get_name(const void* object, const std::string& preferred_name) {
  auto [entry, is_new] = names_.try_emplace(object, preferred_name);
  while (is_new && !used_names_.insert(entry->second).second) {
    entry->second = fmt::format("{}_{}", preferred_name, ++last_suffix_[preferred_name]);
  }
  return entry->second;
}

}  // namespace kiln
