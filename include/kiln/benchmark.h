// Measurement of a function's run time.
#pragma once

#include <cstdint>
#include <functional>

namespace kiln {

/// The result of `benchmark`. Times are in seconds per call.
struct Timing {
  double median = 0;
  double min = 0;
  double max = 0;
  std::int64_t calls = 0;  ///< The number of timed calls.
};

/// Calls `function` once untimed, then for about `seconds` and at least five times. Short calls are timed in batches.
/// If `reset` is set, it runs untimed before each call, and calls are not batched.
Timing benchmark(const std::function<void()>& function, double seconds = 0.2, const std::function<void()>& reset = {});

}  // namespace kiln
