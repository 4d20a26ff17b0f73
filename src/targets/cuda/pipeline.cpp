#include "targets/cuda/pipeline.h"

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/block_sums.h"
#include "passes/check_bounds.h"
#include "passes/expand_atomics.h"
#include "passes/promote_accumulators.h"
#include "passes/remove_dead_code.h"
#include "passes/shrink_buffers.h"
#include "passes/simplify.h"
#include "passes/widen_accumulators.h"
#include "passes/widen_halves.h"
#include "runtime/launch_limits.h"
#include "runtime/thread_abi.h"
#include "schedule/auto/auto_schedule.h"
#include "targets/assume_variant.h"
#include "targets/cuda/finish_barriers.h"
#include "targets/cuda/narrow_integers.h"
#include "targets/cuda/place_thread_arrays.h"
#include "targets/cuda/resolve_bindings.h"
#include "targets/cuda/slice_grid.h"
#include "targets/cuda/tiles/block_tiles.h"
#include "targets/cuda/tiles/share_tiles.h"
#include "targets/cuda/tiles/spread_over_blocks.h"
#include "targets/cuda/tiles/stage_loads.h"
#include "targets/cuda/wrap_integers.h"
#include "targets/prepare_loops.h"
#include "targets/scalar_pipeline.h"
#include "targets/tile_pipeline.h"

namespace kiln::cuda {
namespace {

using namespace ir;
using namespace passes;

const Allocate* as_shared(const Stmt& stmt) {
  const auto* array = stmt.as<Allocate>();
  return array != nullptr && array->is_block_shared ? array : nullptr;
}

/// Turns shared arrays and the result into parameters: other threads or the caller observe them, so passes must too.
Function expose_memory(Function function) {
  Rewriter rewriter;
  for (Stmt& stmt : function.body) {
    const Allocate* array = as_shared(stmt);
    if (array == nullptr) continue;
    const Buffer memory = make_buffer(array->buffer->name, array->buffer->dtype);
    const Buffer view = make_buffer(memory->name, memory->dtype, memory);
    function.params.push_back({memory->name, ArrayParam{.buffer = memory,
                                                        .shape = {compute_element_count(array->shape)},
                                                        .is_shared_memory = true,
                                                        .contiguous_axis = 0}});
    rewriter.add_replacement(array->buffer, view);
    stmt = Stmt(Alias{view, array->shape}, stmt->loc);
  }
  if (function.result_buffer)
    function.params.push_back({function.result_buffer->name, ArrayParam{function.result_buffer}});
  function.body = rewriter.visit_block(function.body);
  return function;
}

/// The optimizations to attempt. If lowering fails, it is retried with fewer of them.
struct LoweringOptions {
  bool distributes_tiles = true;
  int max_cluster_size = 1;
};

/// Removes the loop annotations of a CPU schedule, which do not apply to a GPU.
Block remove_cpu_annotations(const Block& block) {
  Block out;
  for (const Stmt& stmt : block) {
    StmtKind kind = map_blocks(stmt, remove_cpu_annotations)->kind;
    if (auto* loop = std::get_if<For>(&kind))
      std::tie(loop->binding, loop->is_vectorized) = std::pair(Binding::None, false);
    out.emplace_back(std::move(kind), stmt->loc);
  }
  return out;
}

/// Schedules the user's loops and resolves their bindings, before other passes transform them.
void lower_loops(targets::PassRunner& runner, bool has_grid, const Settings& settings, const LoweringOptions& options) {
  targets::prepare_loops(runner, settings.has_preconditions);
  const bool is_for_cpu = contains(runner.function().body, [](const Stmt& stmt) {
    return stmt.as<For>() != nullptr && stmt.as<For>()->binding == Binding::Cpu;
  });
  if (collect_bound_axes(runner.function().body).none() && (is_for_cpu || runner.function().auto_schedule)) {
    if (is_for_cpu)
      runner("remove_cpu_annotations", [](const Function& function) { return remove_cpu_annotations(function.body); });
    runner("auto_schedule", schedule::auto_schedule, schedule::AutoOptions{abi::warp_size, has_grid, true, true});
  }
  runner("promote_accumulators", promote_accumulators);
  runner("resolve_bindings", resolve_bindings, options.distributes_tiles);
}

std::optional<LoweredKernel> lower_for_blocks(targets::PassRunner runner, bool has_grid, const Settings& settings,
                                              const LoweringOptions& options) {
  if (contains<For>(runner.function().body)) lower_loops(runner, has_grid, settings, options);
  SharedOut distribution;
  if (options.distributes_tiles) {
    runner("check_bounds", check_bounds);
    const auto block_tiles = make_block_tiles(runner.function(), settings.gpu, has_grid);
    targets::run_tile_pipeline(runner, {.cooperative_lowering = block_tiles.get()});
    targets::simplify_scalar_code(runner);
    if (!has_grid) {
      runner("spread_over_blocks", spread_over_blocks);
      runner("shrink_buffers", shrink_buffers);
    }
    runner("stage_transposes", stage_transposes);
    runner("pipeline_loops", pipeline_loops, settings.gpu);
    runner("share_tiles", [&](const Function& function) {
      distribution = share_tiles(function, settings.gpu, has_grid, options.max_cluster_size);
      return distribution.body;
    });
  } else {
    targets::lower_for_one_thread(runner);
  }
  targets::flatten_without_padding(runner);
  if (settings.is_sliced) runner("slice_grid", slice_grid);
  auto kernel = map_to_threads(runner.take_verified_function(),
                               {has_grid, distribution.threads, settings.gpu.shared_bytes, distribution.cluster > 1});
  if (!kernel) return std::nullopt;
  kernel->cluster_size = distribution.cluster;
  if (settings.gpu.version != 0) place_thread_arrays(*kernel, !settings.uses_heap);
  finish_barriers(*kernel, true);
  return kernel;
}

Function run_final_passes(Function function, bool is_for_gpu) {
  targets::PassRunner runner(std::move(function));
  runner("simplify", simplify);
  runner("remove_dead_code", remove_dead_code);
  runner("block_sums", block_sums, false);
  runner("expand_atomics", expand_atomics, true);
  runner("narrow_integers", narrow_integers, is_for_gpu);
  runner("wrap_integers", wrap_integers);
  runner("widen_halves", widen_halves);
  return runner.take_verified_function();
}

targets::PassRunner run_initial_passes(const Function& function, const runtime::Variant& variant,
                                       const Settings& settings) {
  targets::PassRunner runner(function);
  runner("assume_variant", targets::assume_variant, variant);
  runner("assume_specialization", assume_specialization, settings.specialization, settings.is_sliced);
  runner("expose_memory", expose_memory);
  runner("widen_accumulators", widen_accumulators);
  return runner;
}

}  // namespace

LoweredKernel lower_kernel(const Function& function, const runtime::Variant& variant, const Settings& settings) {
  targets::PassRunner runner = run_initial_passes(function, variant, settings);
  std::optional<LoweredKernel> kernel;
  if (function.uses_threads || function.result_buffer) {
    targets::lower_for_one_thread(runner);
    targets::flatten_without_padding(runner);
    if (settings.is_sliced) runner("slice_grid", slice_grid);
    kernel = {runner.take_verified_function(), {settings.specialization.max_threads, 1, 1}};
    if (settings.gpu.version != 0) place_thread_arrays(*kernel, !settings.uses_heap);
    finish_barriers(*kernel, false);
    // `gpu::Context::compute_max_resident_blocks` assumes that the registers suffice for a block of the maximum size.
    if (kernel->has_grid_barrier) kernel->threads[0] = limits::max_block_threads;
  }
  const bool has_grid = variant.grid_rank > 0;
  for (const LoweringOptions options :
       {LoweringOptions{true, settings.gpu.get_max_cluster_size()}, LoweringOptions{true}, LoweringOptions{false}}) {
    if (!kernel || (kernel->cluster_size > 1 && kernel->has_grid_barrier))
      kernel = lower_for_blocks(runner, has_grid, settings, options);
  }
  kernel->function = run_final_passes(std::move(kernel->function), settings.gpu.version != 0);
  return *std::move(kernel);
}

codegen::PrintedCuda print_kernel(const LoweredKernel& kernel) {
  Stopwatch stopwatch;
  codegen::PrintedCuda source = codegen::print_cuda_kernel(kernel.function, runtime::compute_volume(kernel.threads),
                                                           kernel.cluster_size, kernel.has_grid_barrier);
  stopwatch.record_lap("print_cuda_kernel", [&] { return source.text; });
  return source;
}

codegen::PrintedCuda print_device_function(const Function& function, std::optional<DType> result) {
  targets::PassRunner runner =
      run_initial_passes(function, {std::vector<runtime::Layout>(function.params.size()), 3}, {});
  targets::lower_for_one_thread(runner);
  targets::flatten_without_padding(runner);
  return codegen::print_cuda_function(run_final_passes(runner.take_verified_function(), false), result);
}

void check_resources(const Function& function, const Grid& grid) {
  std::int64_t bytes = 0;
  for (const Stmt& stmt : function.body) {
    if (const Allocate* array = as_shared(stmt))
      bytes += get_static_size(array->shape).value_or(0) * get_dtype_size(array->buffer->dtype);
  }
  runtime::check_shared_bytes(bytes, grid.shared_bytes);
  const auto is_grid_barrier = [](const Stmt& stmt) {
    return stmt.as<Invoke>() != nullptr && stmt.as<Invoke>()->primitive == Primitive::SyncGrid;
  };
  if (contains(function.body, is_grid_barrier))
    runtime::check_resident_blocks(grid, runtime::compute_max_resident_blocks(*grid.threads));
}

}  // namespace kiln::cuda
