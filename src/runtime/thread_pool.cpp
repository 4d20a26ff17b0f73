// Each thread starts on its own partition of the items, which keeps its data in its cache from one job to the next,
// and then steals from the other partitions. The caller never waits for a worker that has not started.
#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "kiln/launch.h"
#include "runtime/cpu_resources.h"
#include "runtime/processor.h"
#include "support/large_stack.h"

namespace kiln::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// Bounds on the cost of the chunk of items that a thread claims at once.
constexpr std::int64_t min_chunk_cycles = 1000;
constexpr std::int64_t max_chunk_cycles = std::int64_t{1} << 22;

constexpr auto max_spin_time = std::chrono::microseconds(300);
constexpr int spins_per_check = 256;

/// Bounds on the number of items that a thread claims at once.
struct Grain {
  std::int64_t min_items, max_items;
  explicit Grain(std::int64_t item_cycles)
      : min_items(1 + (min_chunk_cycles / item_cycles)), max_items(1 + (max_chunk_cycles / item_cycles)) {}
};

/// Migrates `thread` off this core. Linux may queue a new thread behind its creator for many milliseconds otherwise.
void move_to_another_core(std::thread& thread, const cpu_set_t& allowed_cores) {
  cpu_set_t other_cores = allowed_cores;
  CPU_CLR(sched_getcpu(), &other_cores);
  for (const cpu_set_t* cores : {&std::as_const(other_cores), &allowed_cores})
    pthread_setaffinity_np(thread.native_handle(), sizeof(*cores), cores);
}

class ThreadPool {
 public:
  explicit ThreadPool(int thread_count) : partitions_(thread_count) {
    const cpu_set_t cores = get_available_cores();
    // Workers inherit a full signal mask, so that signals are delivered to the application's threads.
    sigset_t all_signals;
    sigset_t previous_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
    try {
      for (int index = 1; index < thread_count; ++index) {
        std::thread worker([this, index] { ensure_sufficient_stack([&] { run_worker(index); }); });
        move_to_another_core(worker, cores);
        worker.detach();
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the workers that started steal the rest.
    }
    pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
  }

  void run(Job& job, std::int64_t count, Grain grain) {
    const auto thread_count = std::ssize(partitions_);
    const auto get_partition_start = [&](std::int64_t i) {
      return (count / thread_count * i) + std::min(i, count % thread_count);
    };
    for (std::int64_t i = 0; i < thread_count; ++i) {
      partitions_[i].next.store(get_partition_start(i), std::memory_order_relaxed);
      partitions_[i].end = get_partition_start(i + 1);
    }
    job_ = &job;
    grain_ = grain;
    ++epoch_;
    epoch_.notify_all();
    run_partitions(0);
    ++epoch_;
    for (int spin_count = 1; active_worker_count_ != 0; ++spin_count) {
      pause_cpu();
      if (spin_count % spins_per_check != 0) continue;
      job.poll();
      std::this_thread::yield();
    }
  }

 private:
  struct alignas(2 * cache_line_bytes) Partition {
    std::atomic<std::int64_t> next;
    std::int64_t end = 0;
  };

  void run_partitions(std::size_t thread_index) {
    for (std::size_t i = 0; i < partitions_.size(); ++i) {
      Partition& partition = partitions_[(thread_index + i) % partitions_.size()];
      for (std::int64_t first = partition.next.load(std::memory_order_relaxed); first < partition.end;) {
        const std::int64_t remaining_count = partition.end - first;
        const std::int64_t last =
            first + std::min(std::clamp(remaining_count / 4, grain_.min_items, grain_.max_items), remaining_count);
        if (!partition.next.compare_exchange_weak(first, last, std::memory_order_relaxed)) continue;
        if (!job_->run(first, last, thread_index == 0)) return;
        first = last;
      }
    }
  }

  void wait_for_next_epoch(std::uint32_t seen_epoch) {
    const auto deadline = Clock::now() + max_spin_time;
    for (int spin_count = 1; epoch_.load(std::memory_order_relaxed) == seen_epoch; ++spin_count) {
      pause_cpu();
      if (spin_count % spins_per_check == 0 && Clock::now() > deadline) epoch_.wait(seen_epoch);
    }
  }

  [[noreturn]] void run_worker(int index) {
    const DefaultFloatMode float_mode;
    for (std::uint32_t seen_epoch = 0;; wait_for_next_epoch(seen_epoch)) {
      seen_epoch = epoch_;
      if (seen_epoch % 2 == 0) continue;
      ++active_worker_count_;
      // The caller ends the epoch before it reads `active_worker_count_`, so one side always observes the other.
      if (epoch_ == seen_epoch) run_partitions(index);
      --active_worker_count_;
    }
  }

  std::vector<Partition> partitions_;
  alignas(2 * cache_line_bytes) std::atomic<std::uint32_t> epoch_;  ///< Odd while workers may join the current job.
  Job* job_ = nullptr;
  Grain grain_{1};
  alignas(2 * cache_line_bytes) std::atomic<int> active_worker_count_;
};

/// The thread that sets this flag owns `pool`, which is never destroyed because its threads outlive `main`.
std::atomic_flag is_pool_busy;
ThreadPool* pool = nullptr;

[[maybe_unused]] const int atfork_status = pthread_atfork(nullptr, nullptr, [] {
  pool = nullptr;
  is_pool_busy.clear();
});

}  // namespace

void run_in_parallel(Job& job, std::int64_t count, std::int64_t item_cycles) {
  const Grain grain(std::max<std::int64_t>(item_cycles, 1));
  const bool is_worth_parallelizing = count > 1 && !is_small_job(count, item_cycles);
  if (is_worth_parallelizing && thread_count() > 1 && !is_pool_busy.test(std::memory_order_relaxed) &&
      !is_pool_busy.test_and_set(std::memory_order_acquire)) {
    if (pool == nullptr) pool = new ThreadPool(thread_count());
    pool->run(job, count, grain);
    is_pool_busy.clear(std::memory_order_release);
    return;
  }
  for (std::int64_t first = 0, last = 0; first < count; first = last) {
    last = first + std::min(grain.max_items, count - first);
    if (!job.run(first, last, true)) return;
  }
}

}  // namespace kiln::runtime
