#include "cudart/allocations.h"

#include <fmt/ranges.h>
#include <sys/mman.h>

#include <utility>

#include "kiln/device.h"
#include "support/memory.h"
#include "support/number.h"

namespace kiln::cudart {
namespace {

constexpr std::int64_t allocation_alignment = 256;
/// A GPU rounds allocations up, so programs that overrun one slightly still work. That must not corrupt the heap.
constexpr std::int64_t allocation_padding = 1024;
constexpr std::int64_t page_bytes = 4096;
constexpr std::size_t max_listed_leaks = 8;

}  // namespace

Allocations::Allocations() : is_checking(Device("cpu").is_checking()) {}

Allocations& Allocations::get() {
  static auto& allocations = *new Allocations;
  return allocations;
}

void* Allocations::allocate(std::size_t bytes, MemoryKind kind) {
  const std::scoped_lock lock(mutex_);
  void* memory = std::cmp_less(bytes, get_physical_memory_bytes())
                     ? std::calloc(bytes + (2 * allocation_padding) + allocation_alignment, 1)
                     : nullptr;
  if (memory == nullptr) return nullptr;
  auto* start =
      std::bit_cast<void*>(round_up(std::bit_cast<std::int64_t>(memory) + allocation_padding, allocation_alignment));
  add_external(start, bytes, kind, fmt::format("allocation {}", ++allocation_count_));
  entries_.at(std::bit_cast<std::int64_t>(start)).owned_memory = memory;
  return start;
}

void Allocations::add_external(void* start, std::size_t bytes, MemoryKind kind, std::string name) {
  const std::scoped_lock lock(mutex_);
  const auto begin = std::bit_cast<std::int64_t>(start);
  entries_.try_emplace(begin, Entry{kind, {std::move(name), begin, begin + static_cast<std::int64_t>(bytes), 1, true}});
}

void Allocations::free(void* start) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(std::bit_cast<std::int64_t>(start));
  if (entry == entries_.end()) return;
  runtime::ArgumentRange& range = entry->second.range;
  if (!is_checking || entry->second.owned_memory == nullptr) {
    std::free(entry->second.owned_memory);
    entries_.erase(entry);
    return;
  }
  range.is_freed = true;
  const std::int64_t first_page = round_up(range.begin, page_bytes);
  if (range.end - first_page > page_bytes)
    madvise(std::bit_cast<void*>(first_page), (range.end - first_page) / page_bytes * page_bytes, MADV_DONTNEED);
}

void Allocations::free_all() {
  const std::scoped_lock lock(mutex_);
  for (auto next_entry = entries_.begin(); next_entry != entries_.end();) {
    const auto& [begin, entry] = *next_entry++;
    if (entry.kind != MemoryKind::Variable) free(std::bit_cast<void*>(begin));
  }
}

Allocations::Entry* Allocations::find_entry(std::int64_t address) {
  const auto next_entry = entries_.upper_bound(address);
  Entry* entry = next_entry != entries_.begin() ? &std::prev(next_entry)->second : nullptr;
  return entry != nullptr && address < entry->range.end ? entry : nullptr;
}

Allocation Allocations::find(const void* address) {
  const std::scoped_lock lock(mutex_);
  const Entry* entry = find_entry(std::bit_cast<std::int64_t>(address));
  if (entry == nullptr || entry->range.is_freed) return {};
  return {entry->kind, std::bit_cast<char*>(entry->range.begin),
          static_cast<std::size_t>(entry->range.end - entry->range.begin)};
}

const runtime::ArgumentRange* Allocations::find_range(std::int64_t address) {
  const std::scoped_lock lock(mutex_);
  const Entry* entry = find_entry(address);
  return entry != nullptr ? &entry->range : nullptr;
}

std::size_t Allocations::count_live_bytes() {
  const std::scoped_lock lock(mutex_);
  std::size_t bytes = 0;
  for (const auto& [begin, entry] : entries_) bytes += entry.range.is_freed ? 0 : entry.range.end - begin;
  return bytes;
}

std::string Allocations::describe_leaks() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> leaks;
  for (const auto& [begin, entry] : entries_) {
    if (entry.owned_memory != nullptr && !entry.range.is_freed)
      leaks.push_back(fmt::format("{} of {} bytes", entry.range.name, entry.range.end - begin));
  }
  if (leaks.empty()) return "";
  return fmt::format("the program did not free {}: {}{}", format_count(leaks.size(), "allocation", "allocations"),
                     fmt::join(std::span(leaks).first(std::min(leaks.size(), max_listed_leaks)), ", "),
                     leaks.size() > max_listed_leaks ? ", ..." : "");
}

extern "C" {

void* kiln_cudart_allocate(unsigned long bytes, MemoryKind kind) { return Allocations::get().allocate(bytes, kind); }
void kiln_cudart_free(void* start) { Allocations::get().free(start); }
void kiln_cudart_free_all() { Allocations::get().free_all(); }
Allocation kiln_cudart_find_allocation(const void* address) { return Allocations::get().find(address); }

void kiln_cudart_register_memory(void* start, unsigned long bytes) {
  Allocations::get().add_external(start, bytes, MemoryKind::Registered, "registered memory");
}

unsigned long kiln_cudart_get_memory_bytes(bool is_free) {
  const auto total_bytes = static_cast<std::size_t>(get_physical_memory_bytes());
  return total_bytes - (is_free ? std::min(Allocations::get().count_live_bytes(), total_bytes) : 0);
}
}

}  // namespace kiln::cudart
