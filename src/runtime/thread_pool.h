// The thread pool for parallel loops. Workers spin briefly between jobs, then sleep. A forked child gets a new pool.
#pragma once

#include <cstdint>

namespace kiln::runtime {

class Job {
 public:
  virtual ~Job() = default;

  /// Runs items [first, last). If it returns false, this thread claims no more items.
  virtual bool run(std::int64_t first, std::int64_t last, bool is_caller) = 0;
  /// Called periodically on the calling thread while it waits for the workers.
  virtual void poll() = 0;
};

/// Returns whether `count` items of `item_cycles` each would finish before a worker could start.
inline bool is_small_job(std::int64_t count, std::int64_t item_cycles) {
  return static_cast<double>(count) * static_cast<double>(item_cycles) < 4000;
}

/// Runs items [0, `count`) of `job`, which cost about `item_cycles` each. The calling thread participates, and runs all
/// items itself if the job is small or the pool is busy.
void run_in_parallel(Job& job, std::int64_t count, std::int64_t item_cycles);

}  // namespace kiln::runtime
