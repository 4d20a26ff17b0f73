// Queries and removes the bindings of loops to GPU blocks and threads.
#pragma once

#include <bitset>

#include "ir/effects.h"

namespace kiln::ir {

/// A set of launch axes. Bits 0 to 2 are the grid's x, y and z, and bits 3 to 5 are the block's.
using Axes = std::bitset<6>;
inline constexpr Axes block_axes = 0b000111;
inline constexpr Axes thread_axes = 0b111000;

/// Returns the axis that `loop` is bound to, or an empty set if it is not bound to blocks or threads.
Axes get_bound_axis(const For& loop);
Axes collect_bound_axes(const Block& block);

/// Returns `block` with the GPU bindings removed from the loops whose indices are in `loops`, or from all if it is
/// empty.
Block remove_bindings(const Block& block, const StorageSet& loops = {});

}  // namespace kiln::ir
