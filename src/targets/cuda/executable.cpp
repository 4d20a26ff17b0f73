#include "targets/cuda/executable.h"

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "runtime/launch_limits.h"
#include "runtime/pack_arguments.h"
#include "support/global_lock.h"
#include "targets/compute_signature.h"
#include "targets/cuda/place_thread_arrays.h"
#include "targets/launch_sizes.h"

namespace kiln::cuda {
namespace {

/// Beyond this many kernel variants, new launches share code that is not specialized on sizes.
constexpr std::size_t max_kernel_variants = 48;
constexpr std::size_t max_launch_plans = 256;

/// Throws LaunchError for an atomic on a misaligned array, for which a GPU has no instruction.
void check_atomic_alignment(const ir::Function& function, const runtime::Variant& variant) {
  walk_preorder(function.body, [&](const ir::Stmt& stmt) {
    const auto* atomic = stmt.as<ir::Atomic>();
    for (std::size_t i = 0; atomic != nullptr && i < function.params.size(); ++i) {
      const ir::Param& param = function.params[i];
      if (variant.layouts[i].misaligned &&
          param.as_array()->buffer.get() == get_root_buffer(atomic->destination.buffer))
        throw_error<LaunchError>(
            stmt->loc, "misaligned-access",
            "on a GPU, an atomic needs the address and strides of `{}` to be multiples of {} bytes; pass "
            "an aligned copy",
            param.name, get_dtype_size(atomic->destination.buffer->dtype));
    }
  });
}

KernelVariant make_kernel_variant(const ir::Function& function, const runtime::Variant& variant,
                                  const Settings& settings) {
  if (settings.gpu.version != 0) check_atomic_alignment(function, variant);
  KernelVariant kernel_variant{
      lower_kernel(function, variant, settings), {}, function.uses_threads, settings.is_sliced};
  kernel_variant.source = print_kernel(kernel_variant.kernel);
  for (const runtime::ParameterConstraint& constraint : targets::compute_signature(function))
    kernel_variant.is_written.push_back(constraint.written);
  return kernel_variant;
}

/// Reduces the longest extents until there are at most `max_blocks` blocks.
void shrink_grid(Extents& blocks, std::int64_t max_blocks) {
  while (runtime::compute_volume(blocks) > max_blocks) {
    std::int64_t& longest_extent = *std::ranges::max_element(blocks);
    longest_extent = std::max(longest_extent / 2, max_blocks / (runtime::compute_volume(blocks) / longest_extent));
  }
}

/// Clamps each extent to what CUDA allows.
Extents clamp_grid(Extents blocks, int cluster_size) {
  for (int axis = 0; axis < 3; ++axis)
    blocks[axis] =
        std::clamp<std::int64_t>(blocks[axis], 1, limits::max_grid_extents[axis] / (axis == 0 ? cluster_size : 1));
  return blocks;
}

/// Returns the maximum number of blocks whose workspaces fit in one launch.
std::int64_t get_max_blocks(const LoweredKernel& kernel, targets::LaunchSizeSubstituter& sizes) {
  if (!kernel.thread_workspace_bytes) return INT64_MAX;
  return max_thread_workspace_bytes / as_int(sizes.visit_expr(kernel.thread_workspace_bytes)).value();
}

struct LoadedVariant {
  KernelVariant kernel_variant;
  std::unique_ptr<Runner> runner;  ///< Null until a launch needs it.
};

/// The cached decisions for a launch, which are too slow to recompute each time.
struct LaunchPlan {
  const LoadedVariant* loaded_variant;
  Extents blocks;  ///< The extents of the whole grid or of its largest slice. A cluster counts as one block.
  std::vector<std::int64_t> workspace_bytes;
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const ir::Function& function, const runtime::Variant& variant, const gpu::Architecture& gpu,
                 Loader loader)
      : function_(function),
        variant_(variant),
        gpu_(gpu),
        loader_(std::move(loader)),
        key_builder_(function, variant) {}

  void run(Grid grid, Arguments arguments, Host& host, runtime::Statistics& statistics) const override {
    KernelLaunch launch{grid, std::vector<abi::Word>(runtime::compute_max_word_count(arguments.size())), arguments};
    launch.words.resize(pack_arguments(signature_, variant_, grid, arguments, launch.words.data()) -
                        launch.words.data());
    const std::shared_ptr<const LaunchPlan> plan = get_launch_plan(launch, host);
    const KernelVariant& kernel_variant = plan->loaded_variant->kernel_variant;
    launch.grid = make_launch_grid(grid, kernel_variant);
    launch.workspace_bytes = plan->workspace_bytes;
    const std::size_t argument_word_count = launch.words.size();
    const auto run_slice = [&](const Extents& first_block, const Extents& blocks) {
      launch.words.resize(argument_word_count);
      if (kernel_variant.is_sliced) {
        for (const Extents& values : {grid.blocks, first_block})
          launch.words.insert(launch.words.end(), values.begin(), values.end());
      }
      for (std::size_t i = 0; i < plan->workspace_bytes.size(); ++i) launch.words.insert(launch.words.end(), {0, 0, 1});
      launch.grid.blocks = {blocks[0] * kernel_variant.kernel.cluster_size, blocks[1], blocks[2]};
      plan->loaded_variant->runner->run(launch, host, statistics);
    };
    if (!kernel_variant.is_sliced) return run_slice({}, plan->blocks);
    for (Extents first_block{}; first_block[2] < grid.blocks[2];) {
      Extents blocks = plan->blocks;
      for (int axis = 0; axis < 3; ++axis) blocks[axis] = std::min(blocks[axis], grid.blocks[axis] - first_block[axis]);
      run_slice(first_block, blocks);
      host.poll();
      for (int axis = 0; (first_block[axis] += blocks[axis]) == grid.blocks[axis] && axis < 2; ++axis)
        first_block[axis] = 0;
    }
  }

 private:
  static Grid make_launch_grid(Grid grid, const KernelVariant& kernel_variant) {
    if (!kernel_variant.has_threads) grid.threads = kernel_variant.kernel.threads;
    grid.shared_bytes += kernel_variant.source.dynamic_shared_bytes;
    return grid;
  }

  /// Returns the key of the plan for `launch`: its integer arguments and extents, and the low bits of each address.
  [[nodiscard]] std::vector<abi::Word> make_plan_key(const KernelLaunch& launch) const {
    std::vector<abi::Word> key = launch.words;
    auto word = key.begin() + 3;
    for (const ir::Param& param : function_.params) {
      if (const auto* scalar = param.as_scalar()) *word++ *= is_float(scalar->var.dtype()) ? 0 : 1;
      if (const auto* array = param.as_array())
        *std::exchange(word, word + 1 + (2 * std::ssize(array->shape))) &= gpu::vector_bytes - 1;
    }
    if (launch.grid.threads) key.insert(key.end(), launch.grid.threads->begin(), launch.grid.threads->end());
    key.push_back(launch.grid.shared_bytes);
    return key;
  }

  std::shared_ptr<const LaunchPlan> get_launch_plan(const KernelLaunch& launch, Host& host) const {
    std::vector<abi::Word> key = make_plan_key(launch);
    {
      const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
      if (const auto it = plans_.find(key); it != plans_.end()) return it->second;
    }
    auto plan = std::make_shared<const LaunchPlan>(make_plan(launch.grid, launch.arguments, host));
    const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
    if (plans_.size() >= max_launch_plans) plans_.clear();
    return plans_[std::move(key)] = plan;
  }

  /// Returns the simplest kernel variant that can run the launch, and binds its extra parameters in `sizes`.
  LoadedVariant& choose_kernel_variant(const Grid& grid, Arguments arguments,
                                       targets::LaunchSizeSubstituter& sizes) const {
    Settings settings{gpu_, gpu_.version != 0 ? key_builder_.make_key(grid, arguments) : SpecializationKey(),
                      !function_.uses_threads};
    settings.is_sliced = clamp_grid(grid.blocks, 1) != grid.blocks;
    for (;;) {
      LoadedVariant& loaded_variant = get_kernel_variant(settings);
      const LoweredKernel& kernel = loaded_variant.kernel_variant.kernel;
      bind_slice_parameters(kernel.function, grid, sizes);
      const std::int64_t max_blocks = get_max_blocks(kernel, sizes);
      const bool can_shrink = kernel.blocks || settings.is_sliced;
      const bool is_within_limits = can_shrink ? max_blocks > 0
                                               : runtime::compute_volume(grid.blocks) <= max_blocks &&
                                                     clamp_grid(grid.blocks, kernel.cluster_size) == grid.blocks;
      if (settings.has_preconditions &&
          !std::ranges::all_of(kernel.function.preconditions,
                               [&](const ir::Expr& condition) { return is_satisfied(condition, sizes); })) {
        settings.has_preconditions = false;
      } else if (is_within_limits) {
        return loaded_variant;
      } else {
        (max_blocks > 0 && can_slice(loaded_variant.kernel_variant, grid) ? settings.is_sliced : settings.uses_heap) =
            true;
      }
    }
  }

  [[nodiscard]] bool can_slice(const KernelVariant& kernel_variant, const Grid& grid) const {
    if (!function_.uses_threads) return true;
    // A linked function reads the hardware's block indices, and resident blocks may wait for each other.
    const bool may_spin = ir::contains<ir::Loop>(function_.body) && ir::contains<ir::Atomic>(function_.body) &&
                          runtime::compute_volume(grid.blocks) <= runtime::compute_max_resident_blocks(*grid.threads);
    return !kernel_variant.source.calls_linked_functions && !kernel_variant.kernel.has_grid_barrier && !may_spin;
  }

  /// Binds, in `sizes`, the parameters that `slice_grid` added to their values for the first slice.
  void bind_slice_parameters(const ir::Function& lowered_function, const Grid& grid,
                             targets::LaunchSizeSubstituter& sizes) const {
    std::size_t scalar_index = 0;
    for (const ir::Param& param : lowered_function.params | std::views::drop(function_.params.size())) {
      if (param.as_scalar() == nullptr) continue;
      sizes.add_replacement(param.as_scalar()->var,
                            ir::index(scalar_index < grid.blocks.size() ? grid.blocks[scalar_index] : 0));
      ++scalar_index;
    }
  }

  LaunchPlan make_plan(Grid grid, Arguments arguments, Host& host) const {
    targets::LaunchSizeSubstituter sizes(function_, grid, arguments);
    LoadedVariant* loaded_variant = &choose_kernel_variant(grid, arguments, sizes);
    load_runner(*loaded_variant, host);
    const LoweredKernel& kernel = loaded_variant->kernel_variant.kernel;
    for (int axis = 0; kernel.blocks && axis < 3; ++axis)
      grid.blocks[axis] = as_int(sizes.visit_expr((*kernel.blocks)[axis])).value();
    grid.blocks = clamp_grid(grid.blocks, kernel.cluster_size);
    // Bound loops stride over the grid, so blocks that are not resident would only enlarge the workspaces.
    if (kernel.blocks && !kernel.workspaces.empty())
      shrink_grid(grid.blocks, std::max<std::int64_t>(loaded_variant->runner->compute_max_resident_blocks(
                                                          make_launch_grid(grid, loaded_variant->kernel_variant)),
                                                      1));
    shrink_grid(grid.blocks, get_max_blocks(kernel, sizes));
    LaunchPlan plan{loaded_variant, grid.blocks};
    for (const auto& [dtype, element_count_expr] : kernel.workspaces) {
      const auto count = as_int(sizes.visit_expr(element_count_expr)).value();
      if (count > limits::max_extent)
        throw_error<LaunchError>(function_.loc, "out-of-memory", "the local tensors need more than 2**48 elements");
      plan.workspace_bytes.push_back(std::max<std::int64_t>(count, 0) * get_dtype_size(dtype));
    }
    runtime::check_thread_grid(function_.name, make_launch_grid(grid, loaded_variant->kernel_variant));
    return plan;
  }

  /// Returns whether `condition` holds for `sizes`. Equalities come from the specialization key, and so always hold.
  static bool is_satisfied(const ir::Expr& condition, targets::LaunchSizeSubstituter& sizes) {
    return as_op(condition, ir::Op::Eq) != nullptr || is_int(sizes.visit_expr(condition), 1);
  }

  LoadedVariant& get_kernel_variant(Settings settings) const {
    const auto get_key = [&] {
      return std::tuple(settings.specialization, settings.has_preconditions, settings.is_sliced, settings.uses_heap);
    };
    {
      const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
      if (kernel_variants_.size() >= max_kernel_variants && !kernel_variants_.contains(get_key()))
        settings.specialization.arguments.clear();
      if (const auto it = kernel_variants_.find(get_key()); it != kernel_variants_.end()) return *it->second;
    }
    auto new_variant =
        std::make_unique<LoadedVariant>(LoadedVariant{make_kernel_variant(function_, variant_, settings)});
    const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
    return *kernel_variants_.try_emplace(get_key(), std::move(new_variant)).first->second;
  }

  void load_runner(LoadedVariant& loaded_variant, Host& host) const {
    if (const std::shared_lock lock(get_global_lock(GlobalLock::Caches)); loaded_variant.runner) return;
    auto runner = loader_(loaded_variant.kernel_variant, host);
    const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
    if (!loaded_variant.runner) loaded_variant.runner.swap(runner);
  }

  const ir::Function& function_;
  runtime::Signature signature_ = targets::compute_signature(function_);
  runtime::Variant variant_;
  gpu::Architecture gpu_;
  Loader loader_;
  SpecializationKeyBuilder key_builder_;
  mutable std::map<std::tuple<SpecializationKey, bool, bool, bool>, std::unique_ptr<LoadedVariant>> kernel_variants_;
  mutable std::map<std::vector<abi::Word>, std::shared_ptr<const LaunchPlan>> plans_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(const ir::Function& function, const runtime::Variant& variant,
                                            const gpu::Architecture& gpu, Loader loader) {
  return std::make_unique<CudaExecutable>(function, variant, gpu, std::move(loader));
}

KernelVariant generate_kernel_variant(const ir::Function& function, const runtime::Variant& variant,
                                      const gpu::Architecture& gpu, Arguments sample_arguments) {
  const SpecializationKey key = sample_arguments.empty()
                                    ? SpecializationKey()
                                    : SpecializationKeyBuilder(function, variant).make_key({}, sample_arguments);
  return make_kernel_variant(function, variant, {gpu, key, !function.uses_threads});
}

}  // namespace kiln::cuda
