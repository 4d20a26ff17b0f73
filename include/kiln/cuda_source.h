// The source and preprocessor options of a CUDA C++ translation unit.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace kiln {

/// The input of a `Program`.
struct CudaSource {
  std::string text;
  std::string file = "<cuda>";                 ///< The file name that diagnostics show.
  std::map<std::string, std::string> defines;  ///< Macro values by name, as for `-D`.
  std::vector<std::string> include_paths;      ///< Directories to search for headers, as for `-I`.
  /// The contents of each included file, keyed by absolute path. If set, no header is read from disk.
  std::optional<std::map<std::string, std::string>> headers;
};

/// Sets the directories of Python's packages, to search for NVIDIA's wheels. It must precede the first compilation.
void set_package_directories(std::vector<std::string> directories);

}  // namespace kiln
