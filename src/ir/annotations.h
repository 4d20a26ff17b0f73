// Names of the annotations that a schedule attaches to loops and tensors.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "ir/stmt.h"
#include "support/text.h"

namespace kiln::ir {

/// The name of each `Binding` after `None`, in declaration order.
inline constexpr std::string_view binding_names[] = {"cpu",         "blockIdx.x",  "blockIdx.y", "blockIdx.z",
                                                     "threadIdx.x", "threadIdx.y", "threadIdx.z"};
inline constexpr std::string_view scope_names[] = {"global", "shared", "local", "inp", "wgt", "acc"};
inline constexpr std::string_view pragma_names[] = {"dma_copy", "alu", "gemm"};

inline std::string_view get_binding_name(Binding binding) { return binding_names[static_cast<int>(binding) - 1]; }
/// Returns 0, 1 or 2 for x, y or z. `binding` must be a block or thread binding.
inline int get_binding_axis(Binding binding) {
  return (static_cast<int>(binding) - static_cast<int>(Binding::BlockX)) % 3;
}

/// Returns the index of `name` in `choices`. Throws `E` at `loc` if it is absent.
template <class E>
int parse_choice(const SourceLoc& loc, std::string_view description, std::span<const std::string_view> choices,
                 std::string_view name) {
  const auto it = std::ranges::find(choices, name);
  if (it == choices.end())
    throw_error<E>(loc, "unknown-word", "{} is not {}; choose from {}", quote_string(name), description,
                   join(choices, quote_string));
  return static_cast<int>(it - choices.begin());
}

template <class E>
Binding to_binding(const SourceLoc& loc, std::string_view name) {
  return static_cast<Binding>(1 + parse_choice<E>(loc, "a loop binding", binding_names, name));
}

}  // namespace kiln::ir
