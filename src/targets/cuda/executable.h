// The executable of a function that is lowered to CUDA C++, for either a GPU or the CPU.
#pragma once

#include <functional>

#include "targets/cuda/pipeline.h"
#include "targets/target.h"

namespace kiln::cuda {

/// The generated code of a function for one `runtime::Variant` and one set of `Settings`.
struct KernelVariant {
  LoweredKernel kernel;
  codegen::PrintedCuda source;
  bool has_threads = false;      ///< Whether the source function is written in terms of threads.
  bool is_sliced = false;        ///< As in `Settings`.
  std::vector<bool> is_written;  ///< Whether the kernel writes to each argument.
};

/// One launch, with its arguments packed for the lowered kernel.
struct KernelLaunch {
  Grid grid;
  /// The output of `runtime::pack_arguments`, then the parameters of `slice_grid` if the variant is sliced. Each
  /// workspace has three more words, of which the first is its address.
  std::vector<abi::Word> words;
  Arguments arguments;
  std::span<const std::int64_t> workspace_bytes;

  abi::Word& get_workspace_address(std::size_t i) { return words[words.size() - (3 * (workspace_bytes.size() - i))]; }
};

/// A `KernelVariant` that is compiled and loaded on a device.
class Runner {
 public:
  virtual ~Runner() = default;

  /// Returns how many blocks with the extents and shared memory of `grid` can be resident at once.
  [[nodiscard]] virtual std::int64_t compute_max_resident_blocks(const Grid& grid) const = 0;
  virtual void run(KernelLaunch& launch, Host& host, runtime::Statistics& statistics) const = 0;
};

/// Compiles and loads a `KernelVariant`, which must outlive the returned `Runner`.
using Loader = std::function<std::unique_ptr<Runner>(const KernelVariant&, Host&)>;

/// Returns an executable that lowers `function`, and loads it with `loader`, for each new `SpecializationKey`.
std::unique_ptr<Executable> make_executable(const ir::Function& function, const runtime::Variant& variant,
                                            const gpu::Architecture& gpu, Loader loader);

/// Returns the code that a launch with `sample_arguments` would run. With no arguments, it returns unspecialized code.
KernelVariant generate_kernel_variant(const ir::Function& function, const runtime::Variant& variant,
                                      const gpu::Architecture& gpu, Arguments sample_arguments);

}  // namespace kiln::cuda
