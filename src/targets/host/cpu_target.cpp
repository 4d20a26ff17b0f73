// The "cpu" device. Tiles and loops go through targets/cpu, and cooperating threads through targets/simulator.
#include <atomic>
#include <map>

#include "ir/traverse.h"
#include "jit/host_cpu.h"
#include "jit/library.h"
#include "runtime/cpu_levels.h"
#include "runtime/launch/native_launch.h"
#include "support/global_lock.h"
#include "targets/compute_signature.h"
#include "targets/cpu/convert_threads_to_blocks.h"
#include "targets/cpu/passes/instrument.h"
#include "targets/cpu/pipeline.h"
#include "targets/cuda/pipeline.h"
#include "targets/simulator/cuda_on_cpu.h"
#include "targets/target.h"

namespace kiln {
namespace {

using cpu::generate_cpp;

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const ir::Function& function, const runtime::Variant& variant, const jit::Cpu& cpu,
                codegen::CppSource source)
      : function_(function),
        signature_(targets::compute_signature(function)),
        variant_(variant),
        cpu_(cpu),
        library_(source.text, cpu),
        entry_(reinterpret_cast<abi::Entry>(library_.find_symbol(source.entry))),
        sites_(std::move(source.sites)) {}

  ~CpuExecutable() override { delete checked_fallback_.load(); }
  CpuExecutable(const CpuExecutable&) = delete;
  CpuExecutable& operator=(const CpuExecutable&) = delete;

  void run(Grid grid, Arguments arguments, Host& host, runtime::Statistics& statistics) const override {
    if (!runtime::launch_native({entry_, signature_, variant_, sites_}, grid, arguments, host))
      get_checked_fallback().run(grid, arguments, host, statistics);
  }

 private:
  /// Returns the bounds-checked fallback, which has no preconditions. It is compiled on first use, which is rare.
  [[nodiscard]] const CpuExecutable& get_checked_fallback() const {
    if (checked_fallback_.load() == nullptr) {
      auto fallback =
          std::make_unique<CpuExecutable>(function_, variant_, cpu_, generate_cpp(function_, variant_, cpu_, false));
      const CpuExecutable* expected = nullptr;
      if (checked_fallback_.compare_exchange_strong(expected, fallback.get())) std::ignore = fallback.release();
    }
    return *checked_fallback_.load();
  }

  const ir::Function& function_;
  runtime::Signature signature_;
  runtime::Variant variant_;
  const jit::Cpu& cpu_;
  jit::Library library_;
  abi::Entry entry_;
  std::vector<runtime::Site> sites_;
  mutable std::atomic<const CpuExecutable*> checked_fallback_;
};

/// Runs each thread as a separate block, so that the loops within a thread are vectorized.
class ThreadsAsBlocksExecutable final : public Executable {
 public:
  ThreadsAsBlocksExecutable(const ir::Function& function, const runtime::Variant& variant, const jit::Cpu& cpu)
      : function_(cpu::convert_threads_to_blocks(function)),
        executable_(function_, add_block_arguments(variant), cpu,
                    generate_cpp(function_, add_block_arguments(variant), cpu, true)) {}

  static runtime::Variant add_block_arguments(runtime::Variant variant) {
    variant.layouts.resize(variant.layouts.size() + runtime::block_argument_count);
    return variant;
  }

  void run(Grid grid, Arguments arguments, Host& host, runtime::Statistics& statistics) const override {
    std::vector<Argument> extended_arguments(arguments.begin(), arguments.end());
    runtime::convert_threads_to_blocks(grid, extended_arguments);
    executable_.run(grid, extended_arguments, host, statistics);
  }

 private:
  ir::Function function_;
  CpuExecutable executable_;
};

class CpuTarget final : public Target {
 public:
  CpuTarget(bool enable_checks, std::optional<int> level) : is_checking_(enable_checks), level_(level) {}

  [[nodiscard]] TargetKind kind() const override { return TargetKind::Cpu; }
  [[nodiscard]] std::string_view name() const override { return level_ ? runtime::cpu_levels[*level_] : "cpu"; }
  [[nodiscard]] const jit::Cpu* get_cpu() const override {
    return level_ ? &jit::get_cpu_for_level(*level_) : &jit::get_host_cpu();
  }
  [[nodiscard]] bool is_checking() const override { return is_checking_; }
  [[nodiscard]] int get_lane_count() const override { return get_cpu()->vector_bytes / get_dtype_size(DType::Float32); }

  [[nodiscard]] std::string generate_source(const ir::Function& function, const runtime::Variant& variant,
                                            Arguments /*sample*/) const override {
    if (should_run_in_gangs(function, variant)) return cuda::print_kernel(function, variant).text;
    if (function.uses_threads)
      return generate_cpp(cpu::convert_threads_to_blocks(function),
                          ThreadsAsBlocksExecutable::add_block_arguments(variant), *get_cpu(), true)
          .text;
    return generate_loops(function, variant).text;
  }

  [[nodiscard]] std::unique_ptr<Executable> compile(const ir::Function& function, const runtime::Variant& variant,
                                                    std::shared_ptr<Linkage> linkage) const override {
    if (should_run_in_gangs(function, variant))
      return simulator::compile_as_cuda(function, variant, std::move(linkage), get_gang_mode());
    if (function.uses_threads) return std::make_unique<ThreadsAsBlocksExecutable>(function, variant, *get_cpu());
    return std::make_unique<CpuExecutable>(function, variant, *get_cpu(), generate_loops(function, variant));
  }

  [[nodiscard]] std::unique_ptr<CudaKernel> compile(const CudaEntry& entry, Host& /*host*/) const override {
    return simulator::compile_cuda(entry, get_gang_mode());
  }

 private:
  [[nodiscard]] simulator::GangMode get_gang_mode() const {
    return {.instrumentation = is_checking_ ? runtime::InstrumentationMode::Errors : runtime::InstrumentationMode::None,
            .cpu = get_cpu()};
  }

  [[nodiscard]] bool should_run_in_gangs(const ir::Function& function, const runtime::Variant& variant) const {
    return function.result_buffer || ir::contains<ir::Invoke>(function.body) ||
           (function.uses_threads && (is_checking_ || !cpu::should_vectorize_within_threads(function, variant)));
  }

  [[nodiscard]] codegen::CppSource generate_loops(const ir::Function& function, const runtime::Variant& variant) const {
    const bool has_declared_independence =
        variant.grid_rank > 0 || ir::contains(function.body, cpu::is_declared_independent);
    return is_checking_ && has_declared_independence ? cpu::generate_for_checker(function, variant)
                                                     : generate_cpp(function, variant, *get_cpu(), true);
  }

  bool is_checking_;
  std::optional<int> level_;
};

}  // namespace

const Target& get_cpu_target(bool enable_checks, std::optional<int> level) {
  static auto& targets = *new std::map<std::pair<bool, std::optional<int>>, CpuTarget>();
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  return targets.try_emplace({enable_checks, level}, enable_checks, level).first->second;
}

}  // namespace kiln
