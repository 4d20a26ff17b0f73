// Report sites of compiled code. The code passes only a site's index and values, so no user text is ever compiled.
#pragma once

#include <string>
#include <vector>

#include "runtime/abi.h"
#include "support/diagnostic.h"

namespace kiln::runtime {

struct Site {
  enum class Action : std::uint8_t {
    Print,
    // Events for the checker.
    Write,
    Read,
    Atomic,
    EnterLoop,
    Iteration,
    LeaveLoop,
    Fail,
    OutOfMemory,
  };

  /// The type of a reported value. A scalar takes one word. A row-major tile takes its address and then its extents.
  struct Value {
    DType dtype;
    int rank = 0;
  };

  Action action;
  SourceLoc loc;
  std::string kind;               ///< The diagnostic kind.
  std::vector<std::string> text;  ///< The message fragments before, between and after the values.
  std::vector<Value> values;

  [[nodiscard]] std::string format(const abi::Word* words) const;
};

}  // namespace kiln::runtime
