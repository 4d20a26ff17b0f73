#pragma once

#include "runtime/abi.h"
#include "runtime/signature.h"

namespace kiln::runtime {

/// Returns an upper bound on the number of words that `argument_count` arguments occupy when packed.
constexpr std::size_t compute_max_word_count(std::size_t argument_count) {
  return 3 + (argument_count * (1 + (2 * max_rank)));
}

/// Writes `grid` and `arguments` to `words` in the layout that `abi::Entry` describes. Returns the end of the output.
abi::Word* pack_arguments(const Signature& signature, const Variant& variant, const Grid& grid, Arguments arguments,
                          abi::Word* words);

}  // namespace kiln::runtime
