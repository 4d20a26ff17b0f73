#include "kiln/host_program.h"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include "cudart/embedded_unit.h"
#include "jit/cuda/host_code.h"
#include "jit/cuda/system_headers.h"
#include "jit/disk_cache.h"
#include "kiln/files.h"
#include "support/embedded.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

jit::SystemHeaders require_system_headers() {
  const auto headers = jit::find_system_headers();
  if (!headers) throw_error({}, "no-headers", "a whole program needs GCC's C++ headers; install g++");
  if (headers->cuda_directories.empty())
    throw_error({}, "no-headers",
                "a whole program needs the headers of CUDA's runtime API; run `pip install 'kiln-jit[cuda]'`");
  return *headers;
}

std::optional<fs::path> find_cuda_header(std::string_view name) {
  for (const fs::path directory : require_system_headers().cuda_directories) {
    if (std::error_code error; fs::exists(directory / name, error)) return directory / name;
  }
  return std::nullopt;
}

}  // namespace

void compile_host_object(CudaSource source, const HostOptions& options, const fs::path& output_path) {
  const jit::Unit unit = jit::compile_launched_kernels(std::move(source), require_system_headers());
  jit::compile_host_code(unit, cudart::encode_unit(unit), options, output_path);
}

std::vector<std::string> get_cuda_header_directories() { return require_system_headers().cuda_directories; }

void write_missing_cuda_headers(const fs::path& directory) {
  if (find_cuda_header("cublas_v2.h")) return;
  for (const std::string name : {"cublas_v2.h", "cublasLt.h"})
    write_file(directory / name, {get_embedded_files().at("src/cudart/prelude/" + name)});
}

std::vector<std::string> prepare_cuda_runtime(const fs::path& scratch_directory) {
  const jit::SystemHeaders headers = require_system_headers();
  const fs::path object_path = scratch_directory / "runtime_api.o";
  const std::string object =
      jit::get_or_build({"runtime API", read_file(find_cuda_header("cuda_runtime_api.h").value()),
                         fmt::to_string(fmt::join(headers.host_directories, ":"))},
                        [&] {
                          jit::compile_embedded_header("src/cudart/prelude/api.h", headers, object_path);
                          return read_file(object_path);
                        });
  write_file(object_path, {object});
  Dl_info library{};
  check_invariant(dladdr(reinterpret_cast<void*>(&prepare_cuda_runtime), &library) != 0, "libkiln is not loaded");
  const fs::path library_path = fs::canonical(library.dli_fname);
  return {object_path,         library_path, "-Xlinker", "-rpath", "-Xlinker", library_path.parent_path(),
          "-Wl,--gc-sections", "-pthread",   "-ldl"};
}

}  // namespace kiln
