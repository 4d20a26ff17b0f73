#include "kiln/benchmark.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "runtime/gpu/context.h"

namespace kiln {

Timing benchmark(const std::function<void()>& function, double seconds, const std::function<void()>& reset) {
  constexpr std::size_t min_sample_count = 5;
  if (reset) reset();
  function();
  const std::vector<gpu::Context*> gpus = gpu::Context::get_instances();
  const auto synchronize_gpus = [&] {
    for (gpu::Context* context : gpus) context->synchronize(Host::get_or_default(nullptr));
  };
  // A batch must be long enough to amortize reading the clock and synchronizing the GPUs.
  const double min_batch_seconds = gpus.empty() ? 50e-6 : 2e-3;
  const auto time_batch = [&](std::int64_t batch_call_count) {
    if (reset) reset();
    synchronize_gpus();
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < batch_call_count; ++i) function();
    synchronize_gpus();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  std::vector<double> samples;
  std::int64_t batch_size = 1;
  std::int64_t call_count = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (std::chrono::steady_clock::now() < deadline || samples.size() < min_sample_count) {
    const double elapsed_seconds = time_batch(batch_size);
    call_count += batch_size;
    samples.push_back(elapsed_seconds / static_cast<double>(batch_size));
    if (elapsed_seconds < min_batch_seconds && !reset) batch_size *= 2;
  }
  std::ranges::sort(samples);
  return {samples[samples.size() / 2], samples.front(), samples.back(), call_count};
}

}  // namespace kiln
