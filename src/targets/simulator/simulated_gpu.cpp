// Simulates a GPU by running its CUDA C++ on the CPU under the checker.
#include <map>

#include "support/global_lock.h"
#include "targets/cuda/link_for_gpu.h"
#include "targets/simulator/cuda_on_cpu.h"

namespace kiln {
namespace {

class SimulatedTarget final : public Target {
 public:
  explicit SimulatedTarget(const std::optional<gpu::Architecture>& gpu)
      : mode_{runtime::InstrumentationMode::ErrorsAndBranches, gpu.value_or(*gpu::Architecture::from_name("sm_90")),
              gpu.has_value()},
        name_(gpu ? gpu->name() : "cuda-sim") {}

  [[nodiscard]] TargetKind kind() const override { return TargetKind::SimulatedGpu; }
  [[nodiscard]] std::string_view name() const override { return name_; }
  [[nodiscard]] bool is_checking() const override { return true; }
  [[nodiscard]] const gpu::Architecture* get_architecture() const override { return &mode_.gpu; }
  [[nodiscard]] bool compiles_for_gpu() const override { return mode_.also_compiles_for_gpu; }

  [[nodiscard]] std::string generate_source(const ir::Function& function, const runtime::Variant& variant,
                                            Arguments sample) const override {
    return cuda::generate_kernel_variant(function, variant, mode_.gpu, sample).source.text;
  }

  std::optional<std::string> precompile(const ir::Function& function, const runtime::Variant& variant, Arguments sample,
                                        std::shared_ptr<Linkage> linkage) const override {
    const cuda::KernelVariant kernel_variant = cuda::generate_kernel_variant(function, variant, mode_.gpu, sample);
    if (!mode_.also_compiles_for_gpu) return std::nullopt;
    return cuda::link_for_gpu(kernel_variant, linkage.get(), mode_.gpu).cubin.image;
  }

  [[nodiscard]] std::unique_ptr<Executable> compile(const ir::Function& function, const runtime::Variant& variant,
                                                    std::shared_ptr<Linkage> linkage) const override {
    return simulator::compile_as_cuda(function, variant, std::move(linkage), mode_);
  }

  [[nodiscard]] std::unique_ptr<CudaKernel> compile(const CudaEntry& entry, Host& /*host*/) const override {
    return simulator::compile_cuda(entry, mode_);
  }

 private:
  simulator::GangMode mode_;
  std::string name_;
};

}  // namespace

const Target& get_simulated_gpu_target(const std::optional<gpu::Architecture>& gpu) {
  static std::map<int, SimulatedTarget> targets;
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  return targets.try_emplace(gpu ? gpu->version : 0, gpu).first->second;
}

}  // namespace kiln
