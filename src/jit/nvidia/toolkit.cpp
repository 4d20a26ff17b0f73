#include "jit/nvidia/toolkit.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "jit/cuda/installations.h"
#include "runtime/gpu/driver.h"
#include "support/environment.h"
#include "support/shared_library.h"
#include "support/text.h"

namespace kiln::jit::nvidia {
namespace {

namespace fs = std::filesystem;

/// Reports that `library` is missing. `unsuitable_versions` lists the versions that were found.
[[noreturn]] void throw_not_found(std::string_view library, const std::vector<std::string>& unsuitable_versions) {
  const auto configured_path = get_env_string("KILN_CUDA_PATH");
  const int driver_version = gpu::get_driver_major_version();
  throw_error({}, "no-nvrtc",
              "{} was not found{}{}{}; `pip install 'kiln-jit[cuda{}]'`, or set KILN_CUDA_PATH to a CUDA toolkit",
              library, driver_version != 0 ? fmt::format(" for CUDA {}", driver_version) : "",
              configured_path ? " in " + *configured_path : "",
              unsuitable_versions.empty() ? "" : fmt::format(" (only {})", join(unsuitable_versions)),
              driver_version == 12 ? "12" : "");
}

#define KILN_FIND(member, exported, ...) library.load_symbol(#exported, functions.member);

void find_functions(const SharedLibrary& library, Nvrtc& functions) { KILN_NVRTC_FUNCTIONS(KILN_FIND) }
void find_functions(const SharedLibrary& library, Linker& functions) { KILN_LINKER_FUNCTIONS(KILN_FIND) }

/// Returns nullopt if the library is missing, or too old to have all the functions.
template <class Functions>
std::optional<Functions> open_library(const fs::path& path) {
  const auto library = SharedLibrary::open(path);
  if (!library) return std::nullopt;
  try {
    Functions functions{};
    find_functions(*library, functions);
    return functions;
  } catch (const LaunchError&) {
    return std::nullopt;
  }
}

bool supports_architecture(const Nvrtc& nvrtc, const gpu::Architecture& gpu) {
  int count = 0;
  nvrtc.get_architecture_count(&count);
  std::vector<int> versions(count);
  nvrtc.get_architectures(versions.data());
  return std::ranges::count(versions, gpu.version) > 0;
}

Nvrtc find_nvrtc(const gpu::Architecture& gpu) {
  std::vector<std::string> unsuitable_versions;
  for (const Installation& installation : list_installations()) {
    auto nvrtc =
        open_library<Nvrtc>(installation.compiler_directory / fmt::format("libnvrtc.so.{}", installation.major));
    if (!nvrtc) continue;
    nvrtc->get_version(&nvrtc->major, &nvrtc->minor);
    if (supports_architecture(*nvrtc, gpu)) {
      // NVRTC opens this by name, and its own search path does not apply where a sanitizer intercepts `dlopen`.
      std::ignore = SharedLibrary::open(installation.compiler_directory /
                                        fmt::format("libnvrtc-builtins.so.{}.{}", nvrtc->major, nvrtc->minor));
      nvrtc->has_cache = std::pair(nvrtc->major, nvrtc->minor) >= std::pair(12, 9);
      nvrtc->header_directories = find_header_directories(installation);
      return *std::move(nvrtc);
    }
    unsuitable_versions.push_back(fmt::format("{}.{}", nvrtc->major, nvrtc->minor));
  }
  throw_not_found(fmt::format("a version of NVIDIA's compiler, NVRTC, that supports {}", gpu.name()),
                  unsuitable_versions);
}

Linker find_linker(const Nvrtc& nvrtc) {
  std::vector<std::string> unsuitable_versions;
  for (const Installation& installation : list_installations()) {
    if (installation.major != nvrtc.major) continue;
    const auto linker =
        open_library<Linker>(installation.linker_directory / fmt::format("libnvJitLink.so.{}", nvrtc.major));
    if (!linker) continue;
    unsigned major = 0;
    unsigned minor = 0;
    linker->get_version(&major, &minor);
    if (std::cmp_greater_equal(minor, nvrtc.minor)) return *linker;
    unsuitable_versions.push_back(fmt::format("{}.{}", major, minor));
  }
  throw_not_found(fmt::format("NVIDIA's linker, nvJitLink {}.{} or later,", nvrtc.major, nvrtc.minor),
                  unsuitable_versions);
}

/// Calls `find` once for each architecture and type of result.
template <class Functions, class Find>
const Functions& memoize(const gpu::Architecture& gpu, const Find& find) {
  static std::mutex mutex;
  static auto& results = *new std::map<int, Functions>();
  const std::scoped_lock lock(mutex);
  if (!results.contains(gpu.version)) results.emplace(gpu.version, find());
  return results.at(gpu.version);
}

}  // namespace

const Nvrtc& get_nvrtc(const gpu::Architecture& gpu) {
  return memoize<Nvrtc>(gpu, [&] { return find_nvrtc(gpu); });
}

const Linker& get_linker(const gpu::Architecture& gpu) {
  return memoize<Linker>(gpu, [&] { return find_linker(get_nvrtc(gpu)); });
}

}  // namespace kiln::jit::nvidia
