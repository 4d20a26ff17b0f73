// Host memory allocation for arrays and temporaries.
#pragma once

#include <cstdint>

#include "support/diagnostic.h"

namespace kiln {

/// Returns the size of physical memory. A larger allocation can succeed and then get the process killed on access.
std::int64_t get_physical_memory_bytes();

/// Allocates `bytes` aligned to a cache line, or to a huge page if large. Returns null on failure. Free the result
/// with `std::free`.
void* allocate_aligned(std::int64_t bytes) noexcept;

[[noreturn]] void throw_out_of_memory(const SourceLoc& loc);

}  // namespace kiln
