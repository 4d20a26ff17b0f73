// An entry's file name is the hash of its key. The file holds a checksum of that name and the contents, followed by
// the contents. It is written to a temporary file and then renamed, so readers never see a partial entry.
#include "jit/disk_cache.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/Support/CachePruning.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>

#include <atomic>
#include <fstream>
#include <map>
#include <optional>

#include "jit/embedded_code_cache.h"
#include "kiln/cache.h"
#include "support/embedded.h"
#include "support/environment.h"
#include "support/global_lock.h"
#include "support/stopwatch.h"

namespace kiln::jit {
namespace {

constexpr std::int64_t default_cache_megabytes = 256;

std::optional<std::string> read_entry(const std::string& path, std::string_view name) {
  // `IsVolatile` makes LLVM read the file instead of mapping it, which is safe if another process truncates it.
  const auto file = llvm::MemoryBuffer::getFile(path, false, false, true);
  if (!file) return std::nullopt;
  const llvm::StringRef contents = (*file)->getBuffer().substr(digest_length);
  return (*file)->getBuffer().starts_with(compute_digest({name, contents})) ? std::optional(contents.str())
                                                                            : std::nullopt;
}

void write_entry(const std::string& path, std::string_view name, std::string_view contents) {
  llvm::SmallString<128> temporary_path;
  llvm::sys::fs::createUniquePath(path + "-%%%%%%%%%%%%", temporary_path, false);
  std::ofstream file(temporary_path.c_str(), std::ios::binary);
  file << compute_digest({name, contents}) << contents;
  file.close();
  if (!file || llvm::sys::fs::rename(temporary_path, path)) std::ignore = llvm::sys::fs::remove(temporary_path);
}

/// Evicts the least recently used entries. Listing `directory` is slow, so this runs at most once a minute, unless this
/// process has added a sixteenth of `max_bytes` since the last time.
void prune_cache(const std::string& directory, std::int64_t added_bytes, std::int64_t max_bytes) {
  static std::atomic<std::int64_t> bytes_since_pruning;
  const bool is_due = (bytes_since_pruning += added_bytes) > max_bytes / 16;
  if (is_due) bytes_since_pruning = 0;
  llvm::CachePruningPolicy policy;
  policy.Interval = std::chrono::seconds(is_due ? 0 : 60);
  policy.Expiration = std::chrono::seconds(0);
  policy.MaxSizePercentageOfAvailableSpace = 0;
  policy.MaxSizeBytes = max_bytes - (max_bytes / 16);
  llvm::pruneCache(directory, policy);
}

std::string load_or_build(const std::string& key, const Builder& build) {
  const std::int64_t max_bytes = get_env_integer("KILN_CACHE_MB", 0, 1 << 20).value_or(default_cache_megabytes) << 20;
  const auto directory = get_cache_directory();
  if (!directory || max_bytes == 0) return build();
  const std::string name = std::string(cache_entry_prefix) + key;
  const std::string path = *directory + "/" + name;
  if (auto cached_contents = read_entry(path, name)) return *std::move(cached_contents);
  std::string contents = build();
  if (!llvm::sys::fs::create_directories(*directory, true, llvm::sys::fs::owner_all)) {
    write_entry(path, name, contents);
    prune_cache(*directory, std::ssize(contents), max_bytes);
  }
  return contents;
}

std::string compute_entry_name(CacheKey key) {
  return compute_digest({compute_digest(key), get_build_digest(), LLVM_VERSION_STRING});
}

}  // namespace

std::string get_or_build(CacheKey key, const Builder& build, const Builder& describe_tools) {
  if (StageObserver::get_current() != nullptr) return build();
  const std::string name = compute_entry_name(key);
  EmbeddedCodeCache* embedded_cache = EmbeddedCodeCache::get_current();
  if (auto cached_contents = embedded_cache != nullptr ? embedded_cache->find_entry(name) : std::nullopt)
    return *std::move(cached_contents);
  std::string contents = load_or_build(describe_tools ? compute_digest({name, describe_tools()}) : name, build);
  if (embedded_cache != nullptr) embedded_cache->add_entry(name, contents);
  return contents;
}

const std::string& memoize_build(CacheKey key, const Builder& build) {
  static std::map<std::string, std::string> entries;
  const std::string name = compute_entry_name(key);
  {
    const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
    if (const auto it = entries.find(name); it != entries.end()) return it->second;
  }
  std::string contents = load_or_build(name, build);
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  return entries.try_emplace(name, std::move(contents)).first->second;
}

}  // namespace kiln::jit
