// The disk cache of compiled code, which processes share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace kiln {

/// Returns the cache directory, or nullopt if KILN_CACHE_DIR is unset and the user has no cache directory.
std::optional<std::string> get_cache_directory();

struct CacheUsage {
  std::size_t entry_count = 0;
  std::uintmax_t total_bytes = 0;
};

/// Returns the size of the cache.
CacheUsage measure_cache();
/// Deletes the entries of the cache, and returns their size. Throws LaunchError if one cannot be deleted.
CacheUsage clear_cache();

}  // namespace kiln
