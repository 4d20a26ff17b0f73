#include "runtime/cpu_resources.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <set>
#include <thread>
#include <vector>

#include "kiln/launch.h"
#include "support/environment.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int max_threads = 1024;

std::vector<std::string> find_openmp_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
        const std::string name = fs::path(library->dlpi_name).filename();
        if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp"))
          static_cast<std::vector<std::string>*>(result)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

void add_openmp_places(void* library, cpu_set_t& cores) {
  const auto count_places = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  const auto count_cores = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  const auto get_cores = reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
  if (count_places == nullptr || count_cores == nullptr || get_cores == nullptr) return;
  for (int place_index = 0; place_index < count_places(); ++place_index) {
    std::vector<int> core_ids(count_cores(place_index));
    get_cores(place_index, core_ids.data());
    for (const int core : core_ids) CPU_SET(core, &cores);
  }
}

/// Returns the CPU quota of the cgroup at `directory` in cores, or nullopt if it is unlimited ("max" or -1).
std::optional<int> read_cgroup_quota(const fs::path& directory) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(directory / "cpu.max") >> quota >> period)) {
    std::ifstream(directory / "cpu.cfs_quota_us") >> quota;
    std::ifstream(directory / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<double>(std::ceil(quota / period), max_threads));
}

/// Returns the outermost (first) entry of OMP_NUM_THREADS. Like OpenMP runtimes, ignores an invalid value.
std::optional<int> read_omp_num_threads() {
  const long count = std::strtol(get_env_string("OMP_NUM_THREADS").value_or("").c_str(), nullptr, 10);
  return count > 0 ? std::optional(static_cast<int>(std::min<long>(count, max_threads))) : std::nullopt;
}

int compute_thread_count() {
  if (const auto count = get_env_integer("KILN_NUM_THREADS", 1, max_threads)) return static_cast<int>(*count);
  const cpu_set_t cores = get_available_cores();
  return std::min(
      {CPU_COUNT(&cores), read_cpu_quota().value_or(max_threads), read_omp_num_threads().value_or(max_threads)});
}

}  // namespace

cpu_set_t get_available_cores() {
  cpu_set_t cores{};
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) {
    for (unsigned core = 0; core < std::max(std::thread::hardware_concurrency(), 1U); ++core) CPU_SET(core, &cores);
  }
  // Without these variables OpenMP binds no threads, and a query would needlessly initialize its runtime.
  if (std::ranges::none_of(std::array{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"},
                           [](const char* name) { return get_env_string(name).has_value(); }))
    return cores;
  for (const std::string& path : find_openmp_libraries()) {
    if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      add_openmp_places(library, cores);
      dlclose(library);
    }
  }
  return cores;
}

std::optional<int> read_cpu_quota(const fs::path& root) {
  std::optional<int> min_quota;
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string cgroup;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, cgroup)) {
    // The v2 hierarchy lists no controllers.
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A container may mount its own cgroup as the root, in which case the deeper directories do not exist.
    for (fs::path path = fs::path(cgroup).relative_path();; path = path.parent_path()) {
      if (const auto quota = read_cgroup_quota(root / "sys/fs/cgroup" / controllers / path))
        min_quota = std::min(*quota, min_quota.value_or(*quota));
      if (path.empty()) break;
    }
  }
  return min_quota;
}

int count_l2_caches(const cpu_set_t& cores, const fs::path& root) {
  std::set<std::string> caches;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &cores)) continue;
    std::string sharing_cores = std::to_string(core);
    std::ifstream(root / fmt::format("sys/devices/system/cpu/cpu{}/cache/index2/shared_cpu_list", core)) >>
        sharing_cores;
    caches.insert(std::move(sharing_cores));
  }
  return static_cast<int>(caches.size());
}

}  // namespace kiln::runtime

int kiln::thread_count() {
  static const int count = runtime::compute_thread_count();
  return count;
}
