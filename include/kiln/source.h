// The source text, options and parameters of a kernel.
#pragma once

#include <optional>
#include <string>

#include "kiln/constant.h"

namespace kiln {

/// Source text, with the file name and first line number that diagnostics show for it.
struct SourceText {
  std::string text;
  std::string file = "<kernel>";
  int first_line = 1;
};

/// Compilation options, which are the keyword arguments of `@kiln.jit(...)`.
struct JitOptions {
  bool reuse_alloc = true;    ///< Whether temporaries that are never live together may share memory.
  bool auto_schedule = true;  ///< Whether Kiln schedules the loops, or runs them as they are written.
  int num_warps = 0;          ///< Warps per block on a GPU: a power of two up to 32, or zero to let Kiln choose.
};

/// Describes one parameter of a kernel.
struct Parameter {
  std::string name;
  bool keyword_only = false;
  std::optional<Constant> default_value;
  /// Whether the kernel may read and may write the array. These are not known until a `Kernel` is specialized.
  bool read = false, written = false;
};

}  // namespace kiln
