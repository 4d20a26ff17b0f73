// Reduces a unit to the declarations that its device code can reach.
//
//   #include <vector>                         #include <kiln_library.h>
//   constexpr int size = 4;                   constexpr int size = 4;
//   std::vector<float> data;             =>
//   __global__ void k() { f(size); }          __global__ void k() { f(size); }
//   int main() { k<<<1, 1>>>(); }
//
// The result is source text with the same line numbers and preprocessor directives, so that another compiler can take
// other `#if` branches. That compiler reports an error if a declaration that it needs has been removed.
#pragma once

#include "jit/cuda/unit.h"

namespace kiln::jit {

/// The compiler that receives the device code.
enum class DeviceCompiler : std::uint8_t { Clang, Nvrtc };

/// Returns the new text of the user's files by path, and for NVRTC also the generated headers that they include.
/// `suffix` is the code or the name expression that the compiler gets after the source; the declarations that it names
/// are kept. Adds the headers that it reads to `unit`. The caller holds the compiler lock.
std::map<std::string, std::string> extract_device_code(Unit& unit, DeviceCompiler compiler, const std::string& suffix);

}  // namespace kiln::jit
