// Resources that running kernels may still use. Destructors add them here, because a destructor that waited for the
// GPU would stall its thread and invalidate any graph capture in progress.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

namespace kiln::gpu {

class ReleaseQueue {
 public:
  using Release = std::function<void()>;

  void push(std::int64_t bytes, Release release);

  [[nodiscard]] bool is_empty() const;
  /// Returns whether the queue holds enough resources to justify waiting for the GPU.
  [[nodiscard]] bool is_large() const;
  /// Returns the number of entries ever pushed.
  [[nodiscard]] std::int64_t get_push_count() const;
  /// Removes the oldest entry if it is among the first `push_count` ever pushed. Otherwise returns an empty function.
  Release pop(std::int64_t push_count);

 private:
  struct Entry {
    std::int64_t bytes;
    Release release;
  };

  mutable std::mutex mutex_;
  std::deque<Entry> entries_;
  std::int64_t bytes_ = 0, pop_count_ = 0;
};

}  // namespace kiln::gpu
