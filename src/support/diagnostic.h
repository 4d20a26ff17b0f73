// Source locations, and functions that throw errors at them.
#pragma once

#include <fmt/format.h>

#include <memory>
#include <string>
#include <string_view>

#include "kiln/dtype.h"
#include "kiln/error.h"
#include "kiln/format.h"

template <>
struct fmt::formatter<kiln::DType> : fmt::formatter<fmt::string_view> {
  auto format(kiln::DType dtype, format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(kiln::get_dtype_name(dtype), context);
  }
};

namespace kiln {

struct SourceLoc;

struct SourceFile {
  std::string name;
  std::string text;
  int first_line = 1;
  std::vector<SourceLoc> origins;  ///< For text that Kiln printed: the original location of each line.
};

struct SourceLoc {
  std::shared_ptr<const SourceFile> file;    ///< Null for an unknown location.
  std::size_t offset = 0;                    ///< Byte offset into the file's text.
  std::shared_ptr<const std::string> label;  ///< The statement's `#! label:` name. A `for` stores its own label.
};

/// Returns the location at `line` and byte `column` of `file`. Both are 1-based.
SourceLoc make_source_loc(std::shared_ptr<const SourceFile> file, int line, int column);

/// Maps `loc` through the `origins` of its file. Returns `loc` unchanged if the file has none.
SourceLoc get_original_loc(const SourceLoc& loc);

/// Returns a remark with `message` and the file name, line, column and source line of `source_loc`.
Remark make_remark(const SourceLoc& source_loc, std::string message);

/// Throws `E`, one of the classes in kiln/error.h.
template <class E = CompileError, class... Values>
[[noreturn]] void throw_error(const SourceLoc& loc, std::string_view kind, fmt::format_string<Values...> format,
                              Values&&... values) {
  throw E(Diagnostic{std::string(kind), make_remark(loc, fmt::format(format, std::forward<Values>(values)...)), {}});
}

/// Reports a violated internal invariant. Throws instead of aborting, so that the host process survives.
[[noreturn]] void throw_internal_error(std::string_view message);

/// Throws an internal error with `message` if `condition` is false.
inline void check_invariant(bool condition, std::string_view message) {
  if (!condition) throw_internal_error(message);
}

}  // namespace kiln
