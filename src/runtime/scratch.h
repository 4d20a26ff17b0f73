// Per-thread memory for a kernel's large temporaries, cached between launches.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace kiln::runtime {

/// Takes over this thread's cached buffers for its lifetime. The instance of a nested launch starts with none.
class Scratch {
 public:
  Scratch() = default;
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  /// Returns buffer `slot`, grown to `count` elements, or null if the allocation fails. Growing discards its contents.
  void* get_buffer(int slot, std::int64_t count, int element_size) noexcept;

 private:
  struct FreeDeleter {
    void operator()(void* memory) const { std::free(memory); }
  };
  struct Slot {
    std::unique_ptr<void, FreeDeleter> memory;
    std::int64_t bytes = 0;
  };

  static std::vector<Slot>& get_cached_slots();
  std::vector<Slot> slots_;
};

}  // namespace kiln::runtime
