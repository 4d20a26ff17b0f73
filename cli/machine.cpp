// The `kiln devices` and `kiln cache` subcommands.
#include <fmt/format.h>
#include "commands.h"
#include "kiln/cache.h"
#include "kiln/error.h"
#include "kiln/format.h"
#include "kiln/tuning.h"

namespace kiln::cli {

void list_devices() {
  const auto print_row = [](std::string_view name, std::string_view description) {
    fmt::print("{:<13}{}\n", name, description);
  };
  print_row("cpu", describe_host_cpu());
  const std::vector<Device> gpus = Device::list_gpus();
  for (const Device& gpu : gpus) print_row(gpu.name(), describe_device(gpu));
  if (gpus.empty()) print_row("cuda", "not available: there is no NVIDIA driver, or it reports no GPU");
  print_row("cuda-sim", "runs GPU code on the CPU, under the checker");
  print_row("sm_80, ...", "cuda-sim for that architecture, which also compiles with NVRTC");
  print_row("npu-sim", "a model of an NPU, with cycles and a timeline");
  print_row("vta-sim", "VTA's instruction set, with counters and a timeline");
  print_row("interpreter", "the slow reference interpreter");
}

void show_cache(bool should_clear) {
  const auto directory = get_cache_directory();
  if (!directory) throw LaunchError("bad-setting", "there is no cache, since neither HOME nor KILN_CACHE_DIR is set");
  const auto [entry_count, total_bytes] = should_clear ? clear_cache() : measure_cache();
  fmt::print("{}: {}{}, {:.1f} MB\n", *directory, should_clear ? "removed " : "",
             format_count(entry_count, "entry", "entries"), static_cast<double>(total_bytes) / (1 << 20));
}

}  // namespace kiln::cli
