// Small helpers for writing source text.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "kiln/format.h"

namespace kiln {

/// Concatenates `format_item(item)` for each of `items`, with `separator` between them.
template <class Range, class Formatter = std::identity>
std::string join(const Range& items, Formatter format_item = {}, std::string_view separator = ", ") {
  std::string text;
  bool is_first = true;
  for (const auto& item : items) {
    if (!is_first) text += separator;
    is_first = false;
    text += format_item(item);
  }
  return text;
}

/// Formats `items` as a Python tuple.
template <class Range, class Formatter = std::identity>
std::string format_tuple(const Range& items, Formatter format_item = {}) {
  return "(" + join(items, format_item) + (std::size(items) == 1 ? ",)" : ")");
}

/// Escapes `text` for use inside a double-quoted Python string literal.
std::string escape_string(std::string_view text);

/// Assigns each object a unique name: its preferred name, with a numeric suffix if that is already in use.
class UniqueNames {
 public:
  explicit UniqueNames(std::unordered_set<std::string> reserved_names) : used_names_(std::move(reserved_names)) {}
  const std::string& get_name(const void* object, const std::string& preferred_name);

 private:
  std::unordered_set<std::string> used_names_;
  std::unordered_map<std::string, int> last_suffix_;
  std::unordered_map<const void*, std::string> names_;
};

/// Collects indented lines.
class LineWriter {
 public:
  explicit LineWriter(int indent_width) : indent_width_(indent_width) {}
  void write_line(std::string_view text) { text_.append(indent_, ' ').append(text).push_back('\n'); }
  void indent() { indent_ += indent_width_; }
  void dedent() { indent_ -= indent_width_; }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  int indent_width_;
  int indent_ = 0;
};

}  // namespace kiln
