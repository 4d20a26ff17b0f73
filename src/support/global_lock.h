#pragma once

#include <mutex>
#include <shared_mutex>

namespace kiln {

/// The process-wide locks, in acquisition order. `fork` acquires all of them first, so a child process never inherits
/// a lock held by a thread that exists only in the parent.
enum class GlobalLock : unsigned char {
  Compiler,  ///< Held in shared mode during calls into LLVM, which has internal locks.
  Caches,    ///< Held briefly while accessing the in-memory caches.
};

std::shared_mutex& get_global_lock(GlobalLock lock_id);

}  // namespace kiln
