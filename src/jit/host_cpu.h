// The description of the CPU that code is compiled for.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace kiln::jit {

struct Cpu {
  std::string triple;
  std::string name;
  std::optional<int> level;           ///< The index of the highest of `runtime::cpu_levels` that it supports.
  std::vector<std::string> features;  ///< Such as "+avx2" and "-avx512f".
  int vector_bytes = 16;
  int vector_register_count = 16;
  bool has_vector_math = false;  ///< Whether glibc has all the vector functions that the prelude would call.

  /// Returns a cache key that covers every property that generated code depends on.
  [[nodiscard]] std::string make_cache_key() const;
};

/// Returns the host's CPU, or the level that KILN_CPU names. Throws LaunchError if the host cannot run that level.
const Cpu& get_host_cpu();
const Cpu& get_cpu_for_level(int level);

}  // namespace kiln::jit
