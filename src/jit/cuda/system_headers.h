// Finds and classifies the headers that are installed on this machine.
#pragma once

#include "jit/cuda/unit.h"

namespace kiln::jit {

/// Returns the directories of GCC's C++ library, the C library and CUDA, or nullopt if the C++ library is not
/// installed.
std::optional<SystemHeaders> find_system_headers();

enum class HeaderOrigin : std::uint8_t { User, Kiln, Cuda, Host };

/// Returns who provides the file that `unit` has read from `path`.
HeaderOrigin get_header_origin(const Unit& unit, std::string_view path);

/// Returns whether `#include <name>` denotes a well-known library that only host code can call, such as cuBLAS or MPI.
bool is_host_library_header(std::string_view name);

/// Returns whether `unit` ignores `#include <name>` if that header is not installed.
bool is_optional_header(const Unit& unit, std::string_view name);

}  // namespace kiln::jit
