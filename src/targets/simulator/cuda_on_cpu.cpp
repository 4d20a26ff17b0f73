#include "targets/simulator/cuda_on_cpu.h"

#include <algorithm>
#include <cstring>

#include "runtime/launch/thread_launch.h"
#include "runtime/overlap.h"
#include "support/memory.h"
#include "targets/cuda/link_for_gpu.h"
#include "targets/simulator/thread_kernel.h"

namespace kiln::simulator {
namespace {

/// Launches a kernel in gangs. Generated and user-written CUDA C++ kernels both use it.
class GangLauncher {
 public:
  GangLauncher(CudaEntry entry, const GangMode& mode, std::optional<cuda::Image> image)
      : linkage_(entry.linkage), kernel_(std::move(entry), *mode.cpu), mode_(mode), image_(std::move(image)) {}

  const runtime::ThreadCode& get_code(const Grid& grid) const {
    return kernel_.get_code(*grid.threads, mode_.instrumentation);
  }
  [[nodiscard]] const std::vector<runtime::NativeParameter>& get_parameters() const {
    return kernel_.symbol().parameters;
  }

  void launch_grid(const Grid& grid, const runtime::NativeArguments& arguments, Host& host,
                   runtime::Statistics& statistics) const {
    linkage_->variables.migrate_to(nullptr, host);
    const bool collects_statistics = mode_.instrumentation == runtime::InstrumentationMode::ErrorsAndBranches;
    launch_threads(get_code(grid), grid, arguments, host,
                   {collects_statistics ? &statistics : nullptr, mode_.gpu.shared_bytes, statistics.max_reports});
    if (image_) image_->record_statistics(statistics);
  }

 private:
  std::shared_ptr<Linkage> linkage_;
  mutable ThreadKernel kernel_;
  GangMode mode_;
  std::optional<cuda::Image> image_;
};

CudaEntry make_cuda_entry(const codegen::PrintedCuda& source, std::shared_ptr<Linkage> linkage,
                          const gpu::Architecture& gpu) {
  Linkage::Units units = linkage->units;
  const jit::Unit& unit = *units.emplace_back(compile_generated_unit(source, gpu));
  jit::check_symbols(get_unit_pointers(units));
  const std::size_t unit_index = units.size() - 1;
  return {std::move(linkage), std::move(units), unit_index,
          &*std::ranges::find(unit.symbols, source.entry, &jit::UnitSymbol::mangled_name)};
}

class GeneratedKernelRunner final : public cuda::Runner {
 public:
  GeneratedKernelRunner(const cuda::KernelVariant& kernel_variant, const std::shared_ptr<Linkage>& linkage,
                        const GangMode& mode)
      : kernel_variant_(kernel_variant),
        is_checking_(mode.instrumentation != runtime::InstrumentationMode::None),
        launcher_(make_cuda_entry(kernel_variant.source, linkage, mode.gpu), mode,
                  mode.also_compiles_for_gpu
                      ? std::optional(cuda::link_for_gpu(kernel_variant, linkage.get(), mode.gpu))
                      : std::nullopt) {}

  [[nodiscard]] std::int64_t compute_max_resident_blocks(const Grid& grid) const override {
    return runtime::compute_max_resident_blocks(*grid.threads);
  }

  void run(cuda::KernelLaunch& call, Host& host, runtime::Statistics& statistics) const override {
    std::vector<std::unique_ptr<char[]>> workspaces;
    std::vector<ArrayView> views;
    for (const std::int64_t workspace_size : call.workspace_bytes) {
      if (workspace_size > get_physical_memory_bytes()) throw_out_of_memory(kernel_variant_.kernel.function.loc);
      const DType dtype = kernel_variant_.kernel.workspaces[views.size()].first;
      const std::int64_t workspace_length = workspace_size / get_dtype_size(dtype);
      char* memory = workspaces.emplace_back(std::make_unique_for_overwrite<char[]>(workspace_size)).get();
      call.get_workspace_address(views.size()) = std::bit_cast<abi::Word>(memory);
      views.emplace_back(memory, dtype, std::span(&workspace_length, 1));
    }
    launcher_.launch_grid(call.grid, to_native(call, views), host, statistics);
  }

 private:
  [[nodiscard]] runtime::NativeArguments to_native(const cuda::KernelLaunch& call,
                                                   const std::vector<ArrayView>& workspaces) const {
    const auto& inputs = kernel_variant_.source.inputs;
    const auto& params = kernel_variant_.kernel.function.params;
    runtime::NativeArguments native_arguments{std::vector<abi::Word>(inputs.size())};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto& [name, type, loc, offset] = launcher_.get_parameters()[i];
      std::memcpy(reinterpret_cast<char*>(native_arguments.words.data()) + offset, &call.words[inputs[i].word_index],
                  type.bytes);
      if (!is_checking_) continue;
      runtime::ArgumentRange& range = native_arguments.ranges.emplace_back();
      if (type.kind == runtime::NativeType::Kind::Scalar) continue;
      // A misaligned array is passed as a struct, so its accesses cannot be attributed to an argument.
      native_arguments.has_raw_pointers |= type.kind == runtime::NativeType::Kind::Struct;
      const std::size_t argument_index = inputs[i].argument_index;
      const ArrayView& view = argument_index < call.arguments.size()
                                  ? std::get<ArrayView>(call.arguments[argument_index])
                                  : workspaces[workspaces.size() - (params.size() - argument_index)];
      const AddressRange footprint(view);
      range = {params[argument_index].name, footprint.begin, footprint.end, get_dtype_size(view.dtype), true, view};
    }
    return native_arguments;
  }

  const cuda::KernelVariant& kernel_variant_;
  bool is_checking_;
  GangLauncher launcher_;
};

class UserCudaKernel final : public CudaKernel {
 public:
  UserCudaKernel(const CudaEntry& entry, const GangMode& mode)
      : launcher_(entry, mode,
                  mode.also_compiles_for_gpu ? std::optional(cuda::link_for_gpu(entry.linkage->units, mode.gpu, &entry))
                                             : std::nullopt) {}

  void run(const Grid& grid, Arguments arguments, Host& host, runtime::Statistics& statistics) const override {
    const runtime::ThreadCode& code = launcher_.get_code(grid);
    launcher_.launch_grid(grid,
                          convert_arguments(launcher_.get_parameters(), code.is_written, arguments, code.is_checked()),
                          host, statistics);
  }

 private:
  GangLauncher launcher_;
};

}  // namespace

std::unique_ptr<Executable> compile_as_cuda(const ir::Function& function, const runtime::Variant& variant,
                                            std::shared_ptr<Linkage> linkage, const GangMode& mode) {
  if (!linkage) linkage = std::make_shared<Linkage>();
  return cuda::make_executable(function, variant, mode.gpu,
                               [linkage, mode](const cuda::KernelVariant& kernel_variant, Host&) {
                                 return std::make_unique<GeneratedKernelRunner>(kernel_variant, linkage, mode);
                               });
}

std::unique_ptr<CudaKernel> compile_cuda(const CudaEntry& entry, const GangMode& mode) {
  return std::make_unique<UserCudaKernel>(entry, mode);
}

}  // namespace kiln::simulator
