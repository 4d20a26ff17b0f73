#include "runtime/tasks.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <tuple>

#include "runtime/thread_pool.h"
#include "support/polling.h"

namespace kiln::runtime {
namespace {

using Clock = std::chrono::steady_clock;

/// A cost estimate so high that each thread claims one task at a time.
constexpr std::int64_t cycles_per_task = std::int64_t{1} << 30;

class TaskJob final : public Job {
 public:
  TaskJob(Host& host, const std::function<void(std::int64_t, Host&)>& task) : host_(host), task_(task) {}

  bool run(std::int64_t first, std::int64_t last, bool is_caller) override {
    for (std::int64_t task_index = first; task_index < last; ++task_index) {
      TaskHost task_host(*this, task_index, is_caller);
      try_run(task_index, [&] { task_host.poll(), task_(task_index, task_host); });
    }
    return true;
  }

  void poll() override {
    try_run(-1, [&] { poll_host(); });
  }

  std::exception_ptr error;

 private:
  struct Cancelled {};

  struct TaskHost final : Host {
    TaskHost(TaskJob& owner, std::int64_t index, bool runs_on_caller)
        : job(owner), task_index(index), is_caller(runs_on_caller) {}

    void poll() override {
      if (is_caller) job.poll();
      if (job.first_failed_index_ < task_index) throw Cancelled();
    }
    void write(std::string_view text) override { is_caller ? job.host_.write(text) : void(); }

    TaskJob& job;
    std::int64_t task_index;
    bool is_caller;
  };

  void poll_host() {
    if (Clock::now() < next_poll_) return;
    next_poll_ = Clock::now() + host_poll_interval;
    host_.poll();
  }

  template <class Action>
  void try_run(std::int64_t task_index, const Action& action) {
    try {
      action();
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (task_index < first_failed_index_)
        std::tie(first_failed_index_, error) = std::pair(task_index, std::current_exception());
    }
  }

  Host& host_;
  const std::function<void(std::int64_t, Host&)>& task_;
  Clock::time_point next_poll_ = Clock::now() + host_poll_interval;
  std::mutex mutex_;
  std::atomic<std::int64_t> first_failed_index_ = INT64_MAX;
};

}  // namespace

void run_tasks(std::int64_t count, Host& host, const std::function<void(std::int64_t, Host&)>& task) {
  TaskJob job(host, task);
  run_in_parallel(job, count, cycles_per_task);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace kiln::runtime
