// The names that each branch or loop carries: those that it assigns and that are live afterwards.
#pragma once

#include <set>
#include <unordered_map>

#include "frontend/syntax/ast.h"

namespace kiln::syntax {

using Names = std::set<std::string>;

struct NameFlow {
  struct CarriedNames {
    Names names;          ///< Modified in the statement, and read after it or in its next iteration.
    Names rebound_names;  ///< Modified other than by augmented assignment, which updates a tile in place.
  };

  NameFlow() = default;
  explicit NameFlow(const Function& function);

  Names local_names;
  /// One entry for each `if`, `for` and `while`, keyed by its source offset.
  std::unordered_map<std::size_t, CarriedNames> carried_by_offset;
};

}  // namespace kiln::syntax
