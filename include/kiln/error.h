// The exceptions that Kiln throws. The process can continue after any of them.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace kiln {

/// A message with an optional source location.
struct Remark {
  std::string message;
  std::string file;     ///< Empty if the remark has no source location.
  int line = 0;         ///< 1-based.
  int column = 0;       ///< 1-based, in characters.
  std::string excerpt;  ///< The text of the source line.
};

/// The structured contents of an error: its kind, its main message and any explanatory notes.
struct Diagnostic {
  std::string kind;  ///< A stable name, such as "index-out-of-range".
  Remark error;
  std::vector<Remark> notes;

  /// Returns `file:line:column: error: message [kind]`, the source line with a caret, and then the notes.
  [[nodiscard]] std::string format_text() const;
};

/// The base class of Kiln's exceptions. `what()` is the formatted diagnostic.
class Error : public std::runtime_error {
 public:
  explicit Error(Diagnostic diagnostic)
      : std::runtime_error(diagnostic.format_text()), diagnostic_(std::move(diagnostic)) {}
  /// Creates an error without a source location.
  Error(std::string kind, std::string message)
      : Error(Diagnostic{std::move(kind), {std::move(message), {}, 0, 0, {}}, {}}) {}
  [[nodiscard]] const Diagnostic& diagnostic() const { return diagnostic_; }

 private:
  Diagnostic diagnostic_;
};

/// The kernel's source is invalid or uses an unsupported feature.
struct CompileError : Error {
  using Error::Error;
};

/// A schedule primitive was rejected, for example because it would change the program's results.
struct ScheduleError : Error {
  using Error::Error;
};

/// The arguments or the grid are invalid. Nothing has run.
struct LaunchError : Error {
  using Error::Error;
};

/// The kernel failed at run time. The outputs are unspecified and nothing else has changed.
struct KernelError : Error {
  using Error::Error;
};

/// Returns the name of the dynamic class of `error`, such as "LaunchError".
const char* get_error_class_name(const Error& error);

}  // namespace kiln
