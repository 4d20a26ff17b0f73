// The cores, CPU quota and caches that this process may use.
#pragma once

#include <sched.h>

#include <filesystem>
#include <optional>

namespace kiln::runtime {

/// Returns the affinity mask of the calling thread, plus the OpenMP places of any loaded OpenMP runtime: with
/// OMP_PROC_BIND, that runtime binds the main thread to its first place.
cpu_set_t get_available_cores();

// The following functions read /proc and /sys under `root`.

/// Returns the lowest CPU quota of this process's cgroup (v1 or v2) and its ancestors, in cores, rounded up.
std::optional<int> read_cpu_quota(const std::filesystem::path& root = "/");
/// Returns the number of distinct level 2 caches of `cores`.
int count_l2_caches(const cpu_set_t& cores, const std::filesystem::path& root = "/");

}  // namespace kiln::runtime
