#include "support/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "support/number.h"

namespace kiln {

std::int64_t get_physical_memory_bytes() {
  static const std::int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return bytes;
}

void* allocate_aligned(std::int64_t bytes) noexcept {
  constexpr std::int64_t huge_page_bytes = std::int64_t{2} << 20;
  if (bytes > get_physical_memory_bytes()) return nullptr;
  const std::int64_t alignment = bytes < 2 * huge_page_bytes ? 64 : huge_page_bytes;
  const std::int64_t padded_bytes = round_up(std::max<std::int64_t>(bytes, 1), alignment);
  void* memory = std::aligned_alloc(alignment, padded_bytes);
  if (memory != nullptr && alignment == huge_page_bytes) madvise(memory, padded_bytes, MADV_HUGEPAGE);
  return memory;
}

void throw_out_of_memory(const SourceLoc& loc) {
  throw_error<KernelError>(loc, "out-of-memory",
                           "not enough memory to allocate this tile or local tensor; split it into smaller tiles");
}

}  // namespace kiln
