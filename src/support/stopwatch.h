// Reporting of compilation stages, to the KILN_DEBUG=1 log on stderr and to a `StageObserver`.
#pragma once

#include <fmt/format.h>

#include <chrono>
#include <functional>
#include <string_view>

#include "support/environment.h"

namespace kiln {

inline bool is_debugging() { return get_env_integer("KILN_DEBUG", 0, 1) == 1; }

/// Receives the text of each stage that this thread compiles. Caches are bypassed for the observer's lifetime.
class StageObserver {
 public:
  using Callback = std::function<void(std::string_view stage, std::string text)>;

  explicit StageObserver(Callback callback);
  ~StageObserver();
  StageObserver(const StageObserver&) = delete;
  StageObserver& operator=(const StageObserver&) = delete;

  static const StageObserver* get_current();

  template <class TextProducer>
  static void report_stage(std::string_view stage, const TextProducer& get_text) {
    if (const StageObserver* observer = get_current()) observer->callback_(stage, get_text());
  }

 private:
  Callback callback_;
};

class Stopwatch {
 public:
  /// Logs `stage` with the time since the previous lap, followed by the text that `get_detail` returns.
  template <class DetailProducer = std::string (*)()>
  void record_lap(std::string_view stage, const DetailProducer& get_detail = [] { return std::string(); }) {
    StageObserver::report_stage(stage, get_detail);
    if (!is_debugging()) return;
    const std::chrono::duration<double, std::milli> elapsed_ms = Clock::now() - start_time_;
    fmt::print(stderr, "# {}: {:.2f} ms\n{}", stage, elapsed_ms.count(), get_detail());
    start_time_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_time_ = Clock::now();
};

}  // namespace kiln
