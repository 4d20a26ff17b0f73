#include "support/global_lock.h"

#include <pthread.h>

#include <array>
#include <memory>

namespace kiln {
namespace {

std::array<std::shared_mutex, 2> global_locks;

void acquire_global_locks() {
  for (auto& lock : global_locks) lock.lock();
}

void release_global_locks() {
  for (auto& lock : global_locks) lock.unlock();
}

// The child process cannot unlock: a lock records its owner's thread id, which `fork` changes.
void reinitialize_global_locks() {
  for (auto& lock : global_locks) std::construct_at(&lock);
}

[[maybe_unused]] const int atfork_status =
    pthread_atfork(acquire_global_locks, release_global_locks, reinitialize_global_locks);

}  // namespace

std::shared_mutex& get_global_lock(GlobalLock lock_id) { return global_locks[static_cast<std::size_t>(lock_id)]; }

}  // namespace kiln
