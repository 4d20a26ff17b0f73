// The `Target` for an NVIDIA GPU.
#include "runtime/launch_limits.h"
#include "support/global_lock.h"
#include "targets/cuda/gpu_launcher.h"
#include "targets/cuda/link_for_gpu.h"

namespace kiln {
namespace {

using Workspace = gpu::Context::Workspace;

/// Allocates all workspaces of `launch` in one buffer, and stores their addresses in its words.
Workspace allocate_workspaces(gpu::Context& context, gpu::Handle stream, cuda::KernelLaunch& launch,
                              bool should_zero_last, Host& host) {
  constexpr std::int64_t alignment = 256;
  const std::size_t workspace_count = launch.workspace_bytes.size();
  if (workspace_count == 0) return nullptr;
  std::int64_t total_bytes = 0;
  for (std::size_t i = 0; i < workspace_count; ++i)
    launch.get_workspace_address(i) =
        std::exchange(total_bytes, total_bytes + ((launch.workspace_bytes[i] + alignment) / alignment * alignment));
  Workspace memory = context.allocate_workspace(total_bytes, stream, host);
  for (std::size_t i = 0; i < workspace_count; ++i)
    launch.get_workspace_address(i) += std::bit_cast<abi::Word>(memory.get());
  if (should_zero_last)
    gpu::get_driver().fill(std::bit_cast<void*>(launch.get_workspace_address(workspace_count - 1)), 0,
                           launch.workspace_bytes.back(), stream);
  return memory;
}

void encode_with_driver(const runtime::TensorMapRequest& request, void* destination) {
  constexpr int promote_128_bytes = 2;
  const auto swizzle_mode = static_cast<int>(std::bit_width<unsigned>(request.swizzle_bytes / 32));
  alignas(runtime::tensor_map_bytes) std::array<char, runtime::tensor_map_bytes> map{};
  gpu::get_driver().encode_tensor_map(map.data(), static_cast<int>(request.data_type), request.rank,
                                      const_cast<void*>(request.data), request.shape.data(), &request.strides[1],
                                      request.box.data(), request.steps.data(), 0, swizzle_mode, promote_128_bytes,
                                      static_cast<int>(request.fills_with_nan));
  std::ranges::copy(map, static_cast<char*>(destination));
}

class GpuRunner final : public cuda::Runner {
 public:
  GpuRunner(gpu::Context& context, bool is_checked, const cuda::KernelVariant& kernel_variant,
            std::shared_ptr<Linkage> linkage, const cuda::Image& image, Host& host)
      : kernel_variant_(kernel_variant),
        linkage_(kernel_variant.source.calls_linked_functions ? std::move(linkage) : nullptr),
        launcher_(std::make_shared<gpu::LoadedModule>(
                      context, image.cubin.image,
                      gpu::ReportReader::Source{image.sites, kernel_variant.kernel.cluster_size,
                                                kernel_variant.has_threads, !kernel_variant.is_sliced},
                      host),
                  image.symbol, kernel_variant.kernel.function.name, kernel_variant.is_written,
                  linkage_ ? &linkage_->variables : nullptr, is_checked),
        is_cooperative_(kernel_variant.kernel.has_grid_barrier ||
                        (linkage_ && std::ranges::any_of(linkage_->units, &jit::Unit::functions_sync_grid))) {}

  [[nodiscard]] std::int64_t compute_max_resident_blocks(const Grid& grid) const override {
    return launcher_.get_resident_blocks(grid);
  }

  void run(cuda::KernelLaunch& launch, Host& host, runtime::Statistics& /*statistics*/) const override {
    gpu::Context& context = launcher_.get_context();
    if (is_cooperative_ && kernel_variant_.has_threads)
      runtime::check_resident_blocks(
          launch.grid, context.compute_max_resident_blocks(runtime::compute_volume(*launch.grid.threads)));
    std::vector<void*> parameters;
    parameters.reserve(kernel_variant_.source.inputs.size());
    for (const auto& input : kernel_variant_.source.inputs) parameters.push_back(&launch.words[input.word_index]);
    Workspace workspaces;
    const auto prepare_workspaces = [&](gpu::Handle stream) {
      workspaces = allocate_workspaces(context, stream, launch, kernel_variant_.kernel.has_grid_barrier, host);
    };
    launcher_.launch({launch.grid, launch.arguments, parameters.data(), is_cooperative_, std::ref(prepare_workspaces)},
                     host);
  }

 private:
  const cuda::KernelVariant& kernel_variant_;
  std::shared_ptr<Linkage> linkage_;
  cuda::GpuLauncher launcher_;
  bool is_cooperative_;
};

class GpuCudaKernel final : public CudaKernel {
 public:
  GpuCudaKernel(gpu::Context& context, bool is_checked, const CudaEntry& entry, Host& host)
      : context_(context), entry_(entry) {
    for (const runtime::NativeParameter& parameter : entry.symbol().parameters)
      is_written_.push_back(!parameter.type.is_const);
    const auto [module, symbol] = load_module(context, host);
    launcher_.emplace(module, symbol, entry.symbol().name, is_written_, &entry.linkage->variables, is_checked);
  }

  void run(const Grid& grid, Arguments arguments, Host& host, runtime::Statistics& /*statistics*/) const override {
    const jit::UnitSymbol& symbol = entry_.symbol();
    const gpu::Context::Scope scope(context_);
    runtime::NativeArguments native_arguments =
        convert_arguments(symbol.parameters, is_written_, arguments, false, encode_with_driver);
    if (runtime::compute_volume(grid.blocks) == 0) return;
    std::vector<void*> parameters;
    for (const runtime::NativeParameter& parameter : symbol.parameters)
      parameters.push_back(reinterpret_cast<char*>(native_arguments.words.data()) + parameter.offset);
    // A kernel that may synchronize the grid is launched cooperatively whenever all of its blocks can be resident.
    const bool may_sync = std::ranges::any_of(entry_.units, &jit::Unit::functions_sync_grid);
    const bool is_cooperative = symbol.has_grid_barrier || (may_sync && runtime::compute_volume(grid.blocks) <=
                                                                            launcher_->get_resident_blocks(grid));
    launcher_->launch({grid, arguments, parameters.data(), is_cooperative}, host);
  }

 private:
  /// Returns the module and the kernel's symbol. Kernels that need no extra instantiation share one module.
  std::pair<std::shared_ptr<gpu::LoadedModule>, std::string> load_module(gpu::Context& context, Host& host) const {
    if (entry_.get_name_expression().empty())
      return {cuda::get_linkage_module(*entry_.linkage, context, host), entry_.symbol().mangled_name};
    const cuda::Image image = cuda::link_for_gpu(entry_.linkage->units, context.architecture, &entry_);
    return {std::make_shared<gpu::LoadedModule>(context, image.cubin.image,
                                                gpu::ReportReader::Source{image.sites, 1, true}, host),
            image.symbol};
  }

  gpu::Context& context_;
  const CudaEntry& entry_;
  std::vector<bool> is_written_;
  std::optional<cuda::GpuLauncher> launcher_;
};

class GpuTarget final : public Target {
 public:
  GpuTarget(gpu::Context& context, bool is_checked)
      : context_(context), is_checked_(is_checked), name_(fmt::format("cuda:{}", context.ordinal)) {}

  [[nodiscard]] TargetKind kind() const override { return TargetKind::Gpu; }
  [[nodiscard]] std::string_view name() const override { return name_; }
  [[nodiscard]] bool is_checking() const override { return is_checked_; }
  [[nodiscard]] const gpu::Architecture* get_architecture() const override { return &context_.architecture; }
  [[nodiscard]] bool compiles_for_gpu() const override { return true; }
  [[nodiscard]] gpu::Context* get_gpu_context() const override { return &context_; }

  [[nodiscard]] std::string generate_source(const ir::Function& function, const runtime::Variant& variant,
                                            Arguments sample) const override {
    return cuda::generate_kernel_variant(function, variant, context_.architecture, sample).source.text;
  }

  std::optional<std::string> precompile(const ir::Function& function, const runtime::Variant& variant, Arguments sample,
                                        std::shared_ptr<Linkage> linkage) const override {
    return cuda::link_for_gpu(cuda::generate_kernel_variant(function, variant, context_.architecture, sample),
                              linkage.get(), context_.architecture)
        .cubin.image;
  }

  [[nodiscard]] std::unique_ptr<Executable> compile(const ir::Function& function, const runtime::Variant& variant,
                                                    std::shared_ptr<Linkage> linkage) const override {
    return cuda::make_executable(function, variant, context_.architecture,
                                 [&context = context_, is_checked = is_checked_, linkage](
                                     const cuda::KernelVariant& kernel_variant, Host& host) {
                                   return std::make_unique<GpuRunner>(
                                       context, is_checked, kernel_variant, linkage,
                                       cuda::link_for_gpu(kernel_variant, linkage.get(), context.architecture), host);
                                 });
  }

  [[nodiscard]] std::unique_ptr<CudaKernel> compile(const CudaEntry& entry, Host& host) const override {
    return std::make_unique<GpuCudaKernel>(context_, is_checked_, entry, host);
  }

 private:
  gpu::Context& context_;
  bool is_checked_;
  std::string name_;
};

}  // namespace

const Target& get_gpu_target(int ordinal, bool enable_checks) {
  static auto& targets = *new std::map<std::pair<int, bool>, GpuTarget>();
  gpu::Context& context = gpu::Context::get_instance(ordinal);
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  return targets.try_emplace({ordinal, enable_checks}, context, enable_checks).first->second;
}

}  // namespace kiln
