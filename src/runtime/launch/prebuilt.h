// The metadata of an ahead-of-time compiled kernel, which its object file stores beside the code of each variant.
#pragma once

#include <atomic>

#include "runtime/signature.h"
#include "runtime/site.h"

namespace kiln::runtime {

struct PrebuiltKernel {
  /// Incremented whenever `abi` or the serialized metadata changes.
  static constexpr int format_version = 1;

  struct CompiledVariant {
    Variant variant;
    bool is_general = false;  ///< Whether it accepts any size class and has no preconditions.
    std::vector<Site> sites;
  };

  std::string name;
  int cpu_level = 0;
  bool uses_threads = false;  ///< If so, the signature ends in the arguments of `convert_threads_to_blocks`.
  Signature signature;
  std::vector<CompiledVariant> versions;  ///< A launch uses the first that is compatible.

  [[nodiscard]] std::string encode() const;
};

}  // namespace kiln::runtime

// NOLINTNEXTLINE(readability-identifier-naming)
struct kiln_prebuilt {
  const char* description;
  kiln::abi::Word description_bytes;
  const kiln::abi::Entry* entries;
  std::atomic<const kiln::runtime::PrebuiltKernel*> decoded;
};
