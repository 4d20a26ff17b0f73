#include "runtime/launch/native_launch.h"

#include <atomic>
#include <chrono>
#include <cstdio>
#include <exception>
#include <optional>

#include "runtime/check/loop_checker.h"
#include "runtime/pack_arguments.h"
#include "runtime/processor.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"
#include "support/large_stack.h"
#include "support/memory.h"
#include "support/polling.h"

namespace kiln::runtime {
namespace {

using abi::Word;
using Clock = std::chrono::steady_clock;

constexpr Word cycles_between_polls = Word{1} << 18;

/// The state that all threads of a launch share.
struct alignas(cache_line_bytes) NativeLaunch {
  std::span<const Site> sites;
  Host& host;
  std::atomic<bool> has_failed;
  std::exception_ptr error;
  std::unique_ptr<LoopChecker> checker;

  /// Runs `action` and stores its exception if it is the launch's first. Returns false if the launch has failed.
  template <class Action>
  bool try_run(const Action& action) noexcept {
    try {
      action();
    } catch (...) {
      if (!has_failed.exchange(true)) error = std::current_exception();
    }
    return !has_failed.load(std::memory_order_relaxed);
  }
};

class Worker : public abi::Worker {
 public:
  Worker(NativeLaunch& shared_launch, bool is_caller);

  bool poll() {
    return launch.try_run([&] {
      if (!is_caller_) return;
      const auto now = Clock::now();
      if (now < next_poll_.value_or(now)) return;
      if (next_poll_) launch.host.poll();
      next_poll_ = now + host_poll_interval;
    });
  }

  bool report(const Site& site, const Word* values) {
    return launch.try_run([&] {
      if (site.action == Site::Action::OutOfMemory) throw_out_of_memory(site.loc);
      if (site.action == Site::Action::Fail) throw_error<KernelError>(site.loc, site.kind, "{}", site.format(values));
      if (site.action == Site::Action::Print) return launch.host.write(site.format(values));
      if (!launch.checker) launch.checker = std::make_unique<LoopChecker>(launch.sites);
      launch.checker->observe(site, values);
    });
  }

  NativeLaunch& launch;
  Scratch scratch;
  Word cycles_since_poll = 0;

 private:
  bool is_caller_;
  std::optional<Clock::time_point> next_poll_;
};

class alignas(cache_line_bytes) ParallelLoop final : public Job {
 public:
  ParallelLoop(Worker& caller, abi::Task task, const void* closure, Word iteration_cycles)
      : caller_(caller), launch_(caller.launch), task_(task), closure_(closure), iteration_cycles_(iteration_cycles) {}

  bool run(Word first, Word last, bool is_caller) override {
    if (!is_caller) {
      Worker helper_worker(launch_, false);
      return run_on_worker(helper_worker, first, last);
    }
    caller_.cycles_since_poll += (last - first) * iteration_cycles_;
    if (caller_.cycles_since_poll > cycles_between_polls) poll();
    return run_on_worker(caller_, first, last);
  }

  void poll() override {
    caller_.cycles_since_poll = 0;
    caller_.poll();
  }

 private:
  bool run_on_worker(Worker& worker, Word first, Word last) const {
    const bool has_succeeded =
        !launch_.has_failed.load(std::memory_order_relaxed) && task_(closure_, first, last, &worker);
    fence_streaming_stores();
    return has_succeeded;
  }

  Worker& caller_;
  NativeLaunch& launch_;
  abi::Task task_;
  const void* closure_;
  Word iteration_cycles_;
};

Worker& as_worker(abi::Worker* worker) { return *static_cast<Worker*>(worker); }

constexpr abi::Services runtime_services{
    .parallel_for =
        [](abi::Worker* worker, abi::Task task, const void* closure, Word count, Word iteration_cycles) {
          if (is_small_job(count, iteration_cycles)) return task(closure, 0, count, worker);
          ParallelLoop loop(as_worker(worker), task, closure, iteration_cycles);
          fence_streaming_stores();
          return as_worker(worker).launch.try_run([&] { run_in_parallel(loop, count, iteration_cycles); });
        },
    .scratch = [](abi::Worker* worker, int slot, Word count,
                  int element_size) { return as_worker(worker).scratch.get_buffer(slot, count, element_size); },
    .report = [](abi::Worker* worker, int site,
                 const Word* values) { return as_worker(worker).report(as_worker(worker).launch.sites[site], values); },
    .poll = [](abi::Worker* worker) { return as_worker(worker).poll(); },
};

Worker::Worker(NativeLaunch& shared_launch, bool is_caller)
    : abi::Worker{&runtime_services}, launch(shared_launch), is_caller_(is_caller) {}

}  // namespace

bool launch_native(abi::Entry entry, const abi::Word* arguments, std::span<const Site> sites, Host& host) {
  return ensure_sufficient_stack([&] {
    NativeLaunch launch{sites, host};
    Worker worker(launch, true);
    const DefaultFloatMode float_mode;
    const bool has_finished = entry(arguments, &worker);
    fence_streaming_stores();
    if (launch.error) std::rethrow_exception(launch.error);
    return has_finished;
  });
}

bool launch_native(const NativeCode& code, const Grid& grid, Arguments arguments, Host& host) {
  constexpr std::size_t max_stack_arguments = 16;
  std::array<Word, compute_max_word_count(max_stack_arguments)> stack_words;
  std::vector<Word> heap_words(arguments.size() > max_stack_arguments ? compute_max_word_count(arguments.size()) : 0);
  Word* words = heap_words.empty() ? stack_words.data() : heap_words.data();
  pack_arguments(code.signature, code.variant, grid, arguments, words);
  return launch_native(code.entry, words, code.sites, host);
}

void convert_threads_to_blocks(Grid& grid, std::vector<Argument>& arguments) {
  for (int axis = 0; axis < 3; ++axis) {
    arguments.emplace_back(Constant((*grid.threads)[axis]));
    grid.blocks[axis] *= (*grid.threads)[axis];
  }
  arguments.emplace_back(Constant(grid.shared_bytes));
}

}  // namespace kiln::runtime

void kiln::Host::write(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }
