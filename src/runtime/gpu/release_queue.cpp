#include "runtime/gpu/release_queue.h"

namespace kiln::gpu {
namespace {

constexpr std::size_t max_entries = 1024;
constexpr std::int64_t max_bytes = 256 << 20;

}  // namespace

void ReleaseQueue::push(std::int64_t bytes, Release release) {
  const std::scoped_lock lock(mutex_);
  entries_.push_back({bytes, std::move(release)});
  bytes_ += bytes;
}

bool ReleaseQueue::is_empty() const {
  const std::scoped_lock lock(mutex_);
  return entries_.empty();
}

bool ReleaseQueue::is_large() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size() >= max_entries || bytes_ >= max_bytes;
}

std::int64_t ReleaseQueue::get_push_count() const {
  const std::scoped_lock lock(mutex_);
  return pop_count_ + std::ssize(entries_);
}

ReleaseQueue::Release ReleaseQueue::pop(std::int64_t push_count) {
  const std::scoped_lock lock(mutex_);
  if (pop_count_ >= push_count) return {};
  Entry entry = std::move(entries_.front());
  entries_.pop_front();
  ++pop_count_;
  bytes_ -= entry.bytes;
  return std::move(entry.release);
}

}  // namespace kiln::gpu
