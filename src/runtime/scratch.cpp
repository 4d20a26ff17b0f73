#include "runtime/scratch.h"

#include <algorithm>

#include "support/memory.h"

namespace kiln::runtime {
namespace {

/// The maximum scratch memory that a thread caches between launches.
constexpr std::int64_t max_cached_bytes = std::int64_t{64} << 20;

}  // namespace

std::vector<Scratch::Slot>& Scratch::get_cached_slots() {
  thread_local std::vector<Slot> slots;
  return slots;
}

Scratch::~Scratch() {
  if (slots_.empty()) return;
  std::int64_t available_bytes = max_cached_bytes;
  for (Slot& slot : slots_) {
    if (slot.bytes > available_bytes) slot = {};
    available_bytes -= slot.bytes;
  }
  get_cached_slots() = std::move(slots_);
}

void* Scratch::get_buffer(int slot, std::int64_t count, int element_size) noexcept {
  if (slots_.empty()) slots_.swap(get_cached_slots());
  if (slot >= std::ssize(slots_)) slots_.resize(slot + 1);
  Slot& buffer = slots_[slot];
  std::int64_t bytes = 0;
  if (__builtin_mul_overflow(std::max<std::int64_t>(count, 1), element_size, &bytes)) return nullptr;
  if (bytes <= buffer.bytes) return buffer.memory.get();

  buffer = {};
  std::int64_t available_bytes = get_physical_memory_bytes();
  for (const Slot& other_slot : slots_) available_bytes -= other_slot.bytes;
  if (bytes > available_bytes) return nullptr;
  buffer.memory.reset(allocate_aligned(bytes));
  if (!buffer.memory) return nullptr;
  buffer.bytes = bytes;
  return buffer.memory.get();
}

}  // namespace kiln::runtime
