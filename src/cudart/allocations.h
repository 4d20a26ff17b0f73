// The memory that a program has allocated through the runtime API.
#pragma once

#include <map>
#include <mutex>

#include "cudart/prelude/abi.h"
#include "runtime/native_arguments.h"

namespace kiln::cudart {

class Allocations {
 public:
  /// Returns the program's table, which outlives its static objects.
  static Allocations& get();

  void* allocate(std::size_t bytes, MemoryKind kind);
  /// Adds memory that the table does not own.
  void add_external(void* start, std::size_t bytes, MemoryKind kind, std::string name);
  void free(void* start);
  void free_all();
  [[nodiscard]] Allocation find(const void* address);
  /// Returns the allocation that contains `address` for the checker, even if it has been freed.
  [[nodiscard]] const runtime::ArgumentRange* find_range(std::int64_t address);
  [[nodiscard]] std::size_t count_live_bytes();
  /// Returns a description of the allocations that the program has not freed, or an empty string.
  [[nodiscard]] std::string describe_leaks();

  /// If set, freed addresses are never reused, so that the checker can recognize them.
  const bool is_checking;

 private:
  struct Entry {
    MemoryKind kind;
    runtime::ArgumentRange range;
    void* owned_memory = nullptr;
  };

  Allocations();
  Entry* find_entry(std::int64_t address);

  std::recursive_mutex mutex_;
  std::map<std::int64_t, Entry> entries_;  ///< Keyed by start address.
  std::int64_t allocation_count_ = 0;
};

}  // namespace kiln::cudart
