#include "jit/cuda/system_headers.h"

#include <llvm/Support/Regex.h>
#include <llvm/Support/VersionTuple.h>

#include <algorithm>
#include <filesystem>

#include "jit/cuda/installations.h"
#include "jit/host_cpu.h"
#include "jit/run_clang.h"
#include "support/environment.h"

namespace kiln::jit {
namespace {

namespace fs = std::filesystem;

bool path_exists(const fs::path& path) {
  std::error_code ignored_error;
  return fs::exists(path, ignored_error);
}

std::vector<fs::path> list_directory(const fs::path& directory) {
  std::error_code ignored_error;
  return {fs::directory_iterator(directory, ignored_error), fs::directory_iterator()};
}

/// Returns the search path of the newest GCC under `root` that has C++ headers, or an empty list.
std::vector<std::string> find_host_directories(const fs::path& root) {
  const std::string processor = get_host_cpu().triple.substr(0, get_host_cpu().triple.find('-'));
  const fs::path include = root / "usr/include";
  std::vector<fs::path> candidates;
  llvm::VersionTuple newest_version;
  for (const char* compilers : {"usr/lib/gcc", "usr/lib64/gcc"}) {
    for (const fs::path& target : list_directory(root / compilers)) {
      const std::string triple = target.filename();
      if (!triple.starts_with(processor) || triple.find("linux") == std::string::npos) continue;
      for (const fs::path& compiler : list_directory(target)) {
        const fs::path library = include / "c++" / compiler.filename();
        llvm::VersionTuple version;
        if (version.tryParse(compiler.filename().string()) || version <= newest_version ||
            !path_exists(library / "cmath"))
          continue;
        newest_version = version;
        candidates = {library,
                      library / triple,
                      include / triple / "c++" / compiler.filename(),
                      library / "backward",
                      compiler / "include",
                      root / "usr/local/include",
                      include / triple,
                      include};
      }
    }
  }
  std::erase_if(candidates, std::not_fn(path_exists));
  return {candidates.begin(), candidates.end()};
}

std::vector<std::string> find_cuda_directories() {
  const auto has_runtime_api = [](const fs::path& directory) { return path_exists(directory / "cuda_runtime_api.h"); };
  for (const Installation& installation : list_installations()) {
    if (std::ranges::any_of(installation.header_directories, has_runtime_api))
      return find_header_directories(installation);
  }
  return {};
}

/// Returns the length of the longest of `directories` that contains `path`, or zero.
std::size_t match_directory(const std::vector<std::string>& directories, std::string_view path) {
  std::size_t max_length = 0;
  for (const std::string& directory : directories) {
    if (path.starts_with(directory + "/")) max_length = std::max(max_length, directory.size());
  }
  return max_length;
}

/// Returns whether `name` is a header of the C++ library, which has no extension, or of C or POSIX.
bool is_standard_header(std::string_view name) {
  static const llvm::Regex pattern(
      "^([a-z_]+|(sys|bits|arpa|netinet)/.*|(complex|ctype|dirent|dlfcn|errno|fcntl|fenv|getopt|libgen|locale|malloc|"
      "memory|pthread|sched|semaphore|signal|stdarg|strings|termios|wchar)\\.h)$");
  return pattern.match(name);
}

}  // namespace

std::optional<SystemHeaders> find_system_headers() {
  SystemHeaders headers{.host_directories =
                            find_host_directories(fs::absolute(get_env_string("KILN_SYSROOT").value_or("/")))};
  if (headers.host_directories.empty()) return std::nullopt;
  for (const std::string& directory : find_cuda_directories()) {
    // /usr/include must follow the C++ library, which reaches it with `#include_next`.
    if (std::ranges::count(headers.host_directories, directory) == 0)
      headers.cuda_directories.push_back(fs::absolute(directory));
  }
  return headers;
}

HeaderOrigin get_header_origin(const Unit& unit, std::string_view path) {
  if (path.starts_with(embedded_root)) return HeaderOrigin::Kiln;
  if (!unit.system_headers) return HeaderOrigin::User;
  const std::size_t cuda_length = match_directory(unit.system_headers->cuda_directories, path);
  const std::size_t host_length = match_directory(unit.system_headers->host_directories, path);
  const std::size_t system_length = std::max(cuda_length, host_length);
  if (system_length == 0 || system_length < match_directory(unit.source.include_paths, path)) return HeaderOrigin::User;
  return cuda_length > host_length ? HeaderOrigin::Cuda : HeaderOrigin::Host;
}

bool is_host_library_header(std::string_view name) {
  static const llvm::Regex pattern(
      "^((cublas|cudnn|cudss|cufft|cufile|cupti|cusolver|cusparse|cutensor|nccl|npp|nvjpeg|nvml|nvrtc|nvToolsExt|mkl)"
      "[A-Za-z0-9_]*\\.h|(curand|cuda_profiler_api|cudaProfiler|cuda_(gl|egl|vdpau)_interop|cudaGL|cblas|fftw3|hdf5|"
      "lapacke|mpi|omp|png|zlib)\\.h|(nvtx3|GL|GLES[23]?|GLFW|EGL|X11|SDL[23]?|vulkan|opencv2|gsl)/.*)$");
  return pattern.match(name);
}

bool is_optional_header(const Unit& unit, std::string_view name) {
  // With Kiln's own headers, a missing header must be an error first, so that the installed one is tried.
  if (!unit.system_headers)
    return unit.is_device_code_only && (is_host_library_header(name) || is_standard_header(name));
  return !unit.is_whole_program && is_host_library_header(name);
}

}  // namespace kiln::jit
