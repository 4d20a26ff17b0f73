// Loads compiled code into this process.
#pragma once

#include <memory>
#include <string>

#include "jit/host_cpu.h"

namespace kiln::jit {

/// A JIT dynamic library. Destroying it unloads its code.
class Library {
 public:
  Library();
  /// Compiles `source` for `cpu`, unless a cache has the object file, and loads it.
  explicit Library(const std::string& source, const Cpu& cpu = get_host_cpu());
  ~Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  /// Links `object` in. The first definition of a weak symbol takes precedence. The caller holds the compiler lock.
  void add_object(const std::string& object);
  /// Defines `symbol` as `address`, in place of any weak definition that is added later.
  void define_symbol(const std::string& symbol, void* address);
  [[nodiscard]] void* find_symbol(const std::string& symbol) const;

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

}  // namespace kiln::jit
