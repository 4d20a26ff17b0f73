#include "jit/embedded_code_cache.h"

#include <utility>

#include "support/global_lock.h"

namespace kiln::jit {
namespace {

thread_local EmbeddedCodeCache* current_code_cache = nullptr;

}  // namespace

EmbeddedCodeCache::Scope::Scope(EmbeddedCodeCache* cache) : previous_cache_(std::exchange(current_code_cache, cache)) {}
EmbeddedCodeCache::Scope::~Scope() { current_code_cache = previous_cache_; }
EmbeddedCodeCache* EmbeddedCodeCache::get_current() { return current_code_cache; }

std::optional<std::string> EmbeddedCodeCache::find_entry(const std::string& key) const {
  const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
  const auto it = entries_.find(key);
  return it != entries_.end() ? std::optional(it->second) : std::nullopt;
}

void EmbeddedCodeCache::add_entry(const std::string& key, const std::string& code) {
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  entries_[key] = code;
}

EmbeddedCodeCache::Entries EmbeddedCodeCache::entries() const {
  const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
  return entries_;
}

}  // namespace kiln::jit
