// The properties of a launch that GPU code is specialized on, beyond its variant: which arrays permit vector accesses,
// and upper bounds on the run-time shapes of tiles.
#pragma once

#include "ir/effects.h"
#include "ir/function.h"
#include "runtime/signature.h"

namespace kiln::cuda {

struct SpecializationKey {
  struct ArgumentFacts {
    /// For an array, whether its address, strides and row size are multiples of 16 bytes. For an integer, whether it
    /// is a multiple of 16.
    bool is_aligned = false;
    std::array<std::uint8_t, max_rank>
        log2_bounds{};  ///< Each extent, or the integer, is at most 2 to this power; 0 if unbounded.
    auto operator<=>(const ArgumentFacts&) const = default;
  };

  std::vector<ArgumentFacts> arguments;  ///< Empty if nothing is assumed.
  int max_threads = 0;                   ///< For a thread kernel, a bound on the block size; 0 if unbounded.
  auto operator<=>(const SpecializationKey&) const = default;
};

/// Computes the key of a launch, omitting the facts that cannot affect the function's code.
class SpecializationKeyBuilder {
 public:
  SpecializationKeyBuilder(const ir::Function& function, const runtime::Variant& variant);

  [[nodiscard]] SpecializationKey make_key(const Grid& grid, Arguments arguments) const;

 private:
  const ir::Function& function_;
  runtime::Variant variant_;
  ir::StorageSet size_variables_;
};

/// Names the strides of arrays, and adds the facts of `key` to the preconditions. A sliced grid may exceed CUDA's
/// limits.
ir::Function assume_specialization(ir::Function function, const SpecializationKey& key, bool is_sliced);

}  // namespace kiln::cuda
