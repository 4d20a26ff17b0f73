// Lists the locations of NVIDIA's wheels and of CUDA toolkits.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kiln::jit {

/// A location that may contain the libraries and headers of CUDA `major`.
struct Installation {
  int major;
  std::filesystem::path compiler_directory, linker_directory;  ///< Empty for the dynamic loader's search path.
  std::vector<std::filesystem::path> header_directories;
};

/// Lists the candidate installations in order of preference. A driver runs machine code of its major version or
/// earlier.
std::vector<Installation> list_installations();

/// Returns the existing header directories of `installation`, followed by those of the other installations of its major
/// version. PyTorch's wheels include the compiler but only some of the headers.
std::vector<std::string> find_header_directories(const Installation& installation);

}  // namespace kiln::jit
