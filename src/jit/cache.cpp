#include "kiln/cache.h"

#include <llvm/ADT/SmallString.h>
#include <llvm/Support/Path.h>

#include <filesystem>

#include "jit/disk_cache.h"
#include "support/diagnostic.h"
#include "support/environment.h"

namespace kiln {
namespace {

CacheUsage scan_cache(bool should_delete) {
  CacheUsage usage;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(get_cache_directory().value_or(""), error)) {
    if (!entry.path().filename().string().starts_with(jit::cache_entry_prefix)) continue;
    // Another process may have pruned the entry.
    const std::uintmax_t file_bytes = entry.file_size(error);
    if (error) continue;
    if (should_delete && !std::filesystem::remove(entry, error) && error)
      throw_error<LaunchError>({}, "cannot-write", "cannot remove {}: {}", entry.path().string(), error.message());
    ++usage.entry_count;
    usage.total_bytes += file_bytes;
  }
  return usage;
}

}  // namespace

std::optional<std::string> get_cache_directory() {
  if (auto configured_directory = get_env_string("KILN_CACHE_DIR")) return configured_directory;
  llvm::SmallString<128> directory;
  if (!llvm::sys::path::cache_directory(directory)) return std::nullopt;
  return std::string(directory) + "/kiln";
}

CacheUsage measure_cache() { return scan_cache(false); }
CacheUsage clear_cache() { return scan_cache(true); }

}  // namespace kiln
