// Launches compiled kernels on the host CPU.
#pragma once

#include <span>

#include "runtime/abi.h"
#include "runtime/signature.h"
#include "runtime/site.h"

namespace kiln::runtime {

struct NativeCode {
  abi::Entry entry;
  const Signature& signature;
  const Variant& variant;
  std::span<const Site> sites;
};

/// Runs `code` on `arguments`. Rethrows the first KernelError of any thread, or the exception that `host` threw.
/// Returns false, without side effects, if the arguments fail the code's preconditions.
bool launch_native(const NativeCode& code, const Grid& grid, Arguments arguments, Host& host);
/// Overload for `arguments` that are already packed as `abi::Entry` describes.
bool launch_native(abi::Entry entry, const abi::Word* arguments, std::span<const Site> sites, Host& host);

/// Rewrites `grid` to one block per thread, and appends the block extents and the shared memory size to `arguments`.
void convert_threads_to_blocks(Grid& grid, std::vector<Argument>& arguments);
inline constexpr int block_argument_count = 4;

}  // namespace kiln::runtime
