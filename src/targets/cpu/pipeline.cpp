#include "targets/cpu/pipeline.h"

#include "ir/build.h"
#include "ir/gpu_bindings.h"
#include "ir/traverse.h"
#include "passes/block_sums.h"
#include "passes/check_bounds.h"
#include "passes/expand_atomics.h"
#include "passes/flatten_buffers.h"
#include "passes/promote_accumulators.h"
#include "passes/remove_dead_code.h"
#include "passes/resolve_annotations.h"
#include "passes/simplify.h"
#include "passes/widen_accumulators.h"
#include "passes/widen_halves.h"
#include "schedule/auto/auto_schedule.h"
#include "targets/assume_variant.h"
#include "targets/cpu/passes/assume_constant_indices.h"
#include "targets/cpu/passes/distribute_threads.h"
#include "targets/cpu/passes/hoist_checks.h"
#include "targets/cpu/passes/insert_polls.h"
#include "targets/cpu/passes/instrument.h"
#include "targets/cpu/passes/jam_rows.h"
#include "targets/cpu/passes/merge_stores.h"
#include "targets/cpu/passes/partition_loops.h"
#include "targets/cpu/passes/plan_buffers.h"
#include "targets/cpu/passes/prefetch_ahead.h"
#include "targets/cpu/passes/prefetch_gathers.h"
#include "targets/cpu/passes/stage_strided_rows.h"
#include "targets/cpu/passes/store_indexed_tiles.h"
#include "targets/cpu/passes/stream_stores.h"
#include "targets/cpu/passes/sum_by_rows.h"
#include "targets/cpu/passes/transpose_in_blocks.h"
#include "targets/cpu/passes/unroll_short_loops.h"
#include "targets/cpu/passes/vectorize_loops.h"
#include "targets/prepare_loops.h"
#include "targets/scalar_pipeline.h"
#include "targets/tile_pipeline.h"

namespace kiln::cpu {

using namespace passes;
using runtime::SizeClass;

namespace {

constexpr std::int64_t max_stack_bytes = 64 << 10;

struct CpuPipelineOptions {
  Simd simd;
  int thread_count;
  bool has_preconditions;
};

/// Runs the passes that transform user-written loops, before tiles and bounds checks are lowered.
void lower_loops(targets::PassRunner& run_pass, const runtime::Variant& variant, const CpuPipelineOptions& options) {
  const bool has_grid = variant.grid_rank > 0;
  run_pass("store_indexed_tiles", store_indexed_tiles);
  targets::prepare_loops(run_pass, options.has_preconditions);
  const bool is_for_gpu = ir::collect_bound_axes(run_pass.function().body).any();
  // On the CPU, block and thread loops are ordinary parallel loops, and vectors should follow the contiguous axis.
  if (is_for_gpu) run_pass("unbind", [](const ir::Function& function) { return ir::remove_bindings(function.body); });
  if (run_pass.function().auto_schedule || is_for_gpu)
    run_pass("auto_schedule", schedule::auto_schedule,
             schedule::AutoOptions{options.simd.get_lane_count(DType::Float32), has_grid, true});
  // Runs before annotations are resolved, so that a reduction into one element is a reduction into a variable.
  run_pass("promote_accumulators", promote_accumulators);
  run_pass("resolve_annotations", resolve_annotations, has_grid ? 1 : options.thread_count);
  run_pass("unroll_short_loops", unroll_short_loops);
  run_pass("partition_loops", partition_loops);
  run_pass("merge_stores", merge_stores);
  run_pass("jam_rows", jam_rows);
}

/// Prepends a check of the preconditions. It fails without a report, which makes the caller run the checked fallback.
ir::Block insert_precondition_check(const ir::Function& function) {
  ir::Expr all_conditions;
  for (const ir::Expr& condition : function.preconditions) all_conditions = conjoin_optional(all_conditions, condition);
  ir::Block body = function.body;
  if (all_conditions) body.emplace(body.begin(), ir::Assert{all_conditions, {}, ""});
  return body;
}

ir::Function lower_for_checker(ir::Function function, const runtime::Variant& variant) {
  constexpr Simd scalar_simd{8, 16};
  targets::PassRunner run_pass(std::move(function));
  run_pass("assume_variant", targets::assume_variant, variant);
  run_pass("widen_accumulators", widen_accumulators);
  run_pass("instrument_iterations", instrument_iterations, variant.grid_rank);
  run_pass("check_bounds", check_bounds);
  targets::run_tile_pipeline(run_pass, {scalar_simd});
  run_pass("check_bounds", check_bounds);
  run_pass("simplify", simplify);
  run_pass("remove_dead_code", remove_dead_code);
  run_pass("block_sums", block_sums, false);
  run_pass("instrument_accesses", instrument_accesses);
  run_pass("distribute_threads", distribute_threads, variant.grid_rank, 1);
  run_pass("insert_polls", insert_polls, variant.has_huge_array);
  run_pass("expand_atomics", expand_atomics, false);
  run_pass("widen_halves", widen_halves);
  run_pass("flatten_buffers", flatten_buffers, scalar_simd);
  run_pass("plan_buffers", plan_buffers, max_stack_bytes);
  return run_pass.take_verified_function();
}

ir::Function lower_for_cpu(ir::Function function, const runtime::Variant& variant, const CpuPipelineOptions& options) {
  const Simd simd = options.simd;
  const bool use_prefetches = variant.size != SizeClass::CoreCaches;
  const int idle_thread_count = variant.grid_rank > 0 ? 1 : options.thread_count;
  const bool has_loops = ir::contains<ir::For>(function.body);
  targets::PassRunner run_pass(std::move(function));
  run_pass("assume_variant", targets::assume_variant, variant);
  run_pass("widen_accumulators", widen_accumulators);
  if (options.has_preconditions) run_pass("assume_constant_indices", assume_constant_indices);
  if (has_loops) lower_loops(run_pass, variant, options);
  run_pass("check_bounds", check_bounds);
  targets::run_tile_pipeline(run_pass, {simd, idle_thread_count, use_prefetches});
  targets::simplify_scalar_code(run_pass);
  if (use_prefetches) run_pass("sum_by_rows", sum_by_rows, idle_thread_count);
  run_pass("transpose_in_blocks", transpose_in_blocks, variant.size == SizeClass::Memory);
  run_pass("distribute_threads", distribute_threads, variant.grid_rank, options.thread_count);
  if (use_prefetches) run_pass("stage_strided_rows", stage_strided_rows, options.thread_count);
  run_pass("insert_polls", insert_polls, variant.has_huge_array);
  if (use_prefetches) run_pass("prefetch_gathers", prefetch_gathers);
  run_pass("insert_precondition_check", insert_precondition_check);
  run_pass("expand_atomics", expand_atomics, false);
  run_pass("widen_halves", widen_halves);
  run_pass("flatten_buffers", flatten_buffers, simd);
  // Streaming stores are selected first, since data that bypasses the caches must not be prefetched.
  if (variant.size == SizeClass::Memory) run_pass("stream_stores", stream_stores);
  if (use_prefetches) run_pass("prefetch_ahead", prefetch_ahead, variant.size == SizeClass::Memory);
  run_pass("hoist_checks", hoist_checks);
  run_pass("block_sums", block_sums, true);
  run_pass("vectorize_loops", vectorize_loops, simd);
  run_pass("plan_buffers", plan_buffers, max_stack_bytes);
  return run_pass.take_verified_function();
}

codegen::CppSource print_timed(const ir::Function& lowered_function) {
  Stopwatch stopwatch;
  codegen::CppSource source = codegen::print_cpp(lowered_function);
  stopwatch.record_lap("print_cpp", [&] { return source.text; });
  return source;
}

}  // namespace

codegen::CppSource generate_cpp(const ir::Function& function, const runtime::Variant& variant, const jit::Cpu& cpu,
                                bool has_preconditions, int max_threads) {
  return print_timed(lower_for_cpu(function, variant,
                                   {{cpu.vector_bytes, cpu.vector_register_count}, max_threads, has_preconditions}));
}

codegen::CppSource generate_for_checker(const ir::Function& function, const runtime::Variant& variant) {
  return print_timed(lower_for_checker(function, variant));
}

}  // namespace kiln::cpu
