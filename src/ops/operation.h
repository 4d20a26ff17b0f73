// Argument validation, result allocation and launching, shared by all library operators.
#pragma once

#include "kiln/kernel.h"
#include "kiln/ops.h"
#include "support/diagnostic.h"

namespace kiln::ops {

/// Returns the kernel `name` of stdlib/ops.py. Each call creates a kernel, so store the result in a static reference.
const Kernel& load_library_kernel(const char* name);

class Operation {
 public:
  struct Input {
    const char* name;
    const ArrayView* view;  ///< Null if the argument was omitted.
  };

  /// Throws LaunchError unless one device holds all the arrays.
  Operation(const char* name, std::initializer_list<Input> inputs, const CallOptions& options);

  template <class... Values>
  [[noreturn]] void reject_call(std::string_view kind, fmt::format_string<Values...> message_format,
                                Values&&... values) const {
    throw_error<LaunchError>({}, kind, "`{}` {}", name_, fmt::format(message_format, std::forward<Values>(values)...));
  }

  void require_floats(const ArrayView& view) const;
  /// Converts `axis`, which may be negative, to an index in [0, rank). Throws LaunchError if it is out of range.
  [[nodiscard]] int normalize_axis(const ArrayView& view, int axis) const;
  void require_vector(const char* name, const OptionalArray& vector, std::int64_t length) const;

  /// Returns `out` if it is set, and otherwise a new array with the shape, dtype and axis order of `prototype`.
  [[nodiscard]] Array make_result(const ArrayView& prototype) const;
  /// Throws LaunchError if `out` overlaps `inputs`. Use it for a kernel that reads inputs after its first write.
  void forbid_in_place(std::initializer_list<const ArrayView*> inputs) const;

  [[nodiscard]] bool is_on_gpu() const;

  template <class... Values>
  void launch_kernel(const Kernel& kernel, const Grid& grid, const Values&... values) const {
    kernel.launch(grid, std::array{to_argument(values)...}, options_.host);
  }

 private:
  static Argument to_argument(const OptionalArray& view) { return view ? Argument(*view) : Constant(); }
  template <class T>
  static Argument to_argument(const T& value) {
    return value;
  }

  const char* name_;
  const CallOptions& options_;
  const Device* device_;
};

}  // namespace kiln::ops
