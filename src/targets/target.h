// The interface that each kind of device implements.
#pragma once

#include <memory>

#include "ir/function.h"
#include "kiln/source.h"
#include "runtime/gpu/architecture.h"
#include "runtime/signature.h"
#include "runtime/statistics.h"

namespace kiln {

namespace gpu {
class Context;
}  // namespace gpu

namespace jit {
struct Cpu;
}  // namespace jit

struct CudaEntry;
struct Linkage;

/// One compiled variant of a function.
class Executable {
 public:
  virtual ~Executable() = default;

  /// Runs a launch that `runtime::check_launch` has validated and mapped to this variant.
  virtual void run(Grid grid, Arguments arguments, Host& host, runtime::Statistics& statistics) const = 0;
};

/// A compiled CUDA C++ kernel.
class CudaKernel {
 public:
  virtual ~CudaKernel() = default;

  /// Runs the kernel. `grid` must have passed `runtime::check_thread_grid`, and each parameter must have an argument.
  virtual void run(const Grid& grid, Arguments arguments, Host& host, runtime::Statistics& statistics) const = 0;
};

enum class TargetKind : std::uint8_t { Cpu, Gpu, SimulatedGpu, Accelerator, Interpreter };

/// A device's compiler backend: it lowers and compiles functions into `Executable`s, and describes the device.
///
///   auto executable = get_cpu_target(false).compile(function, variant, nullptr);
///   executable->run(grid, arguments, host, statistics);
///
/// The functions at the end of this file create each target once and return a reference to it, so equal requests
/// return the same object.
class Target {
 public:
  virtual ~Target() = default;

  [[nodiscard]] virtual TargetKind kind() const = 0;
  /// Returns whether kernels are lowered for a GPU, real or simulated.
  [[nodiscard]] bool runs_gpu_code() const { return kind() == TargetKind::Gpu || kind() == TargetKind::SimulatedGpu; }
  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual bool is_checking() const { return false; }
  /// Returns the number of float32 elements per vector that a schedule should assume.
  [[nodiscard]] virtual int get_lane_count() const { return 1; }
  /// Returns the host processor or one of its instruction-set levels, or null for other devices.
  [[nodiscard]] virtual const jit::Cpu* get_cpu() const { return nullptr; }
  /// Returns the JSON description of an NPU, or "" for other devices.
  [[nodiscard]] virtual std::string get_machine_description() const { return {}; }
  /// Returns the architecture of the real or simulated GPU, or null for other devices.
  [[nodiscard]] virtual const gpu::Architecture* get_architecture() const { return nullptr; }
  /// Returns whether its kernels are compiled by NVIDIA's compiler.
  [[nodiscard]] virtual bool compiles_for_gpu() const { return false; }
  /// Returns the names of the statistics counters, which are zero before the first launch.
  [[nodiscard]] virtual std::vector<std::string> get_counter_names() const { return {}; }
  [[nodiscard]] bool records_trace() const { return kind() == TargetKind::Accelerator; }
  /// Returns the GPU context that holds its arrays, or null if they are in host memory.
  [[nodiscard]] virtual gpu::Context* get_gpu_context() const { return nullptr; }

  /// Returns the source code that is compiled for a launch with arguments like `sample`, which may be empty.
  [[nodiscard]] virtual std::string generate_source(const ir::Function& function, const runtime::Variant& variant,
                                                    Arguments sample) const = 0;
  /// Compiles `function`, which must outlive the result. `linkage` holds the units to link with, or is null.
  [[nodiscard]] virtual std::unique_ptr<Executable> compile(const ir::Function& function,
                                                            const runtime::Variant& variant,
                                                            std::shared_ptr<Linkage> linkage) const = 0;
  /// Compiles ahead of time for arguments like `sample`; the code need not run on this host. Returns the cubin for a
  /// GPU.
  virtual std::optional<std::string> precompile(const ir::Function& function, const runtime::Variant& variant,
                                                Arguments /*sample*/, std::shared_ptr<Linkage> linkage) const {
    std::ignore = compile(function, variant, std::move(linkage));
    return std::nullopt;
  }
  /// Compiles the kernel `entry`, which must outlive the result.
  [[nodiscard]] virtual std::unique_ptr<CudaKernel> compile(const CudaEntry& /*entry*/, Host& /*host*/) const {
    throw_error<LaunchError>({}, "unknown-device", R"(CUDA C++ cannot run on "{}"; it can on "cpu")", name());
  }
};

/// Returns the target for `level`, an index into `runtime::cpu_levels`, or for the host processor if it is absent.
const Target& get_cpu_target(bool enable_checks, std::optional<int> level = std::nullopt);
/// Returns the simulator for `gpu`, a result of `gpu::Architecture::from_name`, or "cuda-sim" if it is absent.
const Target& get_simulated_gpu_target(const std::optional<gpu::Architecture>& gpu);
/// Throws LaunchError if no GPU has this `ordinal`. If `enable_checks` is set, each launch waits for its kernel.
const Target& get_gpu_target(int ordinal, bool enable_checks);
/// Returns the default NPU with the overrides in the JSON `machine`. Throws LaunchError if they are invalid.
const Target& get_npu_target(const SourceText& machine);
const Target& get_vta_target();
const Target& get_interpreter_target();

}  // namespace kiln
