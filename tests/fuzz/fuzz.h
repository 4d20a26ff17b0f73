// Utilities common to all fuzzers.
#pragma once

#include <string_view>

#include "jit/digest.h"
#include "kiln/kiln.h"
#include "kiln/module.h"

namespace kiln::fuzz {

/// Runs one input. Each fuzzer defines it. Invalid `input` may throw an `Error` of any kind except "internal".
void try_input(std::string_view input);

inline std::string add_module_header(std::string_view body) {
  return std::string(module_magic) + "1 " + std::to_string(body.size()) + " " + jit::compute_sha256(body) + "\n" +
         std::string(body);
}

/// A host that cancels a long-running kernel at the first poll.
struct CancellingHost final : Host {
  void poll() override { throw KernelError({"stopped"}); }
  void write(std::string_view /*text*/) override {}
};

}  // namespace kiln::fuzz
