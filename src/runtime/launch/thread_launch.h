// Launches compiled thread kernels on the host CPU.
#pragma once

#include "runtime/launch_limits.h"
#include "runtime/native_arguments.h"
#include "runtime/statistics.h"
#include "runtime/thread_code.h"

namespace kiln::runtime {

/// The GPU properties that a launch simulates, and the settings of the checker.
struct Simulation {
  Statistics* statistics = nullptr;  ///< Requires code that is compiled for the checker.
  std::int64_t shared_bytes = limits::max_shared_bytes;
  int max_reports = 1;             ///< The number of races at which the checker stops.
  std::optional<Extents> cluster;  ///< The extents of a cluster, for a kernel without `__cluster_dims__`.
};

/// Runs `code` over `grid`, which must have passed `check_thread_grid`. Rethrows the first error of any thread.
void launch_threads(const ThreadCode& code, const Grid& grid, const NativeArguments& arguments, Host& host,
                    const Simulation& simulation = {});

/// Returns the address of the service `name` of runtime/thread_abi.h, or null if there is none.
void* find_thread_service(std::string_view name);

}  // namespace kiln::runtime
