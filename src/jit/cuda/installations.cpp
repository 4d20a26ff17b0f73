#include "jit/cuda/installations.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>

#include "kiln/cuda_source.h"
#include "runtime/gpu/driver.h"
#include "support/environment.h"

namespace kiln::jit {
namespace {

namespace fs = std::filesystem;

/// Returns the package directory that contains this library. If it is part of a wheel, NVIDIA's wheels are there too.
std::vector<std::string> find_default_package_directories() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&find_default_package_directories), &library) == 0) return {};
  std::error_code ignored_error;
  return {fs::weakly_canonical(library.dli_fname, ignored_error).parent_path().parent_path().parent_path()};
}

std::vector<std::string> package_directories = find_default_package_directories();

void add_toolkit(std::vector<Installation>& installations, const fs::path& root, int major) {
  const fs::path target = root / "targets/x86_64-linux/include";
  for (const char* directory : {"lib64", "lib"})
    installations.push_back({major,
                             root / directory,
                             root / directory,
                             {root / "include", root / "include/cccl", target, target / "cccl"}});
}

}  // namespace

std::vector<Installation> list_installations() {
  const int driver_version = gpu::get_driver_major_version();
  std::vector<Installation> installations;
  for (int major = driver_version != 0 ? driver_version : 13; major >= 12; --major) {
    if (const auto configured_path = get_env_string("KILN_CUDA_PATH")) {
      add_toolkit(installations, *configured_path, major);
      continue;
    }
    for (const fs::path directory : package_directories) {
      const fs::path wheels = directory / "nvidia";
      add_toolkit(installations, wheels / fmt::format("cu{}", major), major);
      installations.push_back(
          {major,
           wheels / "cuda_nvrtc/lib",
           wheels / "nvjitlink/lib",
           {wheels / "cuda_runtime/include", wheels / "cuda_cccl/include", wheels / "cuda_nvcc/include"}});
    }
    for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
      if (const auto root = get_env_string(variable)) add_toolkit(installations, *root, major);
    }
    add_toolkit(installations, "/usr/local/cuda", major);
    installations.push_back({major});
  }
  return installations;
}

std::vector<std::string> find_header_directories(const Installation& installation) {
  std::vector<fs::path> candidates = installation.header_directories;
  for (const Installation& other_installation : list_installations()) {
    if (other_installation.major == installation.major)
      candidates.insert(candidates.end(), other_installation.header_directories.begin(),
                        other_installation.header_directories.end());
  }
  std::vector<std::string> directories;
  for (const fs::path& path : candidates) {
    if (std::error_code error; fs::is_directory(path, error) && std::ranges::count(directories, path.string()) == 0)
      directories.push_back(path);
  }
  return directories;
}

}  // namespace kiln::jit

void kiln::set_package_directories(std::vector<std::string> directories) {
  jit::package_directories = std::move(directories);
}
