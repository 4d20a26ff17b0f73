// The cache of compiled code that is embedded in a saved module.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace kiln::jit {

/// The keys cover Kiln's build, the CPU and the generated source, so a lookup never returns incompatible code.
class EmbeddedCodeCache {
 public:
  using Entries = std::map<std::string, std::string>;

  /// Scope guard that makes `get_or_build` on this thread search `cache` first, and add its results to `cache`.
  class Scope {
   public:
    explicit Scope(EmbeddedCodeCache* cache);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    EmbeddedCodeCache* previous_cache_;
  };

  /// Returns the cache of this thread's innermost `Scope`, or null.
  static EmbeddedCodeCache* get_current();

  [[nodiscard]] std::optional<std::string> find_entry(const std::string& key) const;
  void add_entry(const std::string& key, const std::string& code);
  [[nodiscard]] Entries entries() const;

 private:
  Entries entries_;
};

}  // namespace kiln::jit
