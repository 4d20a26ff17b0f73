// Compiles whole CUDA programs, with their host code, to object files that run without a GPU. `kiln cc` is built on it.
#pragma once

#include <filesystem>

#include "kiln/cuda_source.h"

namespace kiln {

struct HostOptions {
  int optimization_level = 2;  ///< Of host code, from 0 to 3.
  bool has_debug_info = false;
};

/// Compiles the host code of `source` to the object file `output_path`, in which its device code is embedded. Throws
/// CompileError, also if the C++ library's headers or NVIDIA's are not installed.
void compile_host_object(CudaSource source, const HostOptions& options, const std::filesystem::path& output_path);

/// Returns the directories of CUDA's headers, for the system's compiler.
std::vector<std::string> get_cuda_header_directories();

/// Writes Kiln's declarations of cuBLAS to `directory`, unless NVIDIA's are installed.
void write_missing_cuda_headers(const std::filesystem::path& directory);

/// Returns the arguments that link a program with Kiln's implementation of the CUDA runtime API. They follow the
/// program's object files, and name one that is written to `scratch_directory`.
std::vector<std::string> prepare_cuda_runtime(const std::filesystem::path& scratch_directory);

}  // namespace kiln
