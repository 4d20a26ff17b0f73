// Turns a sequential program with bound loops into the program of one thread.
//
// Outside a loop that is bound to an axis, the threads along that axis are replicas, which hold the same variables. All
// replicas run a statement that only reads, and only the first runs one that writes. A local tensor that replicas
// access is in shared memory, or else in a workspace. A barrier separates any two statements that may conflict.
//
// All threads must reach a barrier, so a thread-bound loop that contains bound loops runs in every thread, and threads
// beyond its end are predicated off. Where that is not sufficient, the inner loops lose their bindings.
#include "targets/cuda/map_to_threads.h"

#include <algorithm>

#include "analysis/updates.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "support/stated_limits.h"
#include "support/text.h"

namespace kiln::cuda {
namespace {

using namespace ir;

/// The shared memory that is reserved for the prelude's arrays.
constexpr std::int64_t reserved_shared_bytes = 12 << 10;

/// Thrown to restart the pass with the loops of `code` on `axes` unbound.
struct UnbindRequest {
  Block code;
  Axes axes;
};

struct MappingScope {
  Axes bound_axes;       ///< The axes of the enclosing bound loops.
  Axes replicated_axes;  ///< The axes along which threads run the same computation.
  bool has_whole_grid = true;
  Expr is_active = boolean(true);

  [[nodiscard]] bool is_thread_divergent() const { return (bound_axes & thread_axes).any(); }
};

/// The buffers that have been accessed since the last barrier.
struct PendingAccesses {
  StorageSet reads, writes;
  bool is_single_threaded = true;

  void merge(const PendingAccesses& other) {
    reads.insert(other.reads.begin(), other.reads.end());
    writes.insert(other.writes.begin(), other.writes.end());
    is_single_threaded &= other.is_single_threaded || (other.reads.empty() && other.writes.empty());
  }

  [[nodiscard]] bool conflicts_with(const PendingAccesses& next_accesses) const {
    return !(is_single_threaded && next_accesses.is_single_threaded) &&
           (has_intersection(writes, next_accesses.reads) || has_intersection(writes, next_accesses.writes) ||
            has_intersection(reads, next_accesses.writes));
  }
};

/// The output statements for the block `source`, while it is being mapped.
struct MappedBlock {
  const Block& source;
  const MappingScope& scope;
  Block stmts;
  PendingAccesses pending;
};

std::int64_t compute_shared_bytes(DType dtype, std::int64_t count) {
  return (std::min(count, limits::max_extent) * get_dtype_size(dtype) + 15) / 16 * 16;
}

Expr make_first_index_test(Axes axes) {
  Expr condition = boolean(true);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis]) condition = condition & equal(Geometry::get_index(axis), index(0));
  }
  return condition;
}

Block make_guarded(const Expr& condition, Block body) {
  return is_int(condition, 1) || body.empty() ? body : Block{If{condition, std::move(body), {}}};
}

struct AccessOffsetter final : Rewriter {
  std::unordered_map<Buffer, Expr> offsets;

  void visit_access(Access& access) override {
    if (const auto it = offsets.find(access.buffer); it != offsets.end())
      access.indices[0] = it->second + access.indices[0];
  }
};

class ThreadMapper {
 public:
  ThreadMapper(const Function& function, const MapOptions& options)
      : geometry_(function),
        body_effects_(compute_effects(function.body)),
        kernel_{function},
        max_shared_bytes_(options.shared_bytes),
        is_clustered_(options.is_clustered) {
    const bool has_grid = options.has_grid;
    kernel_.threads = geometry_.threads = options.threads.value_or(geometry_.threads);
    reserve_tiles(function.body);
    for (const Param& param : function.params) {
      if (const auto* array = param.as_array()) common_buffers_.insert(array->buffer.get());
    }
    const Axes used_axes = collect_bound_axes(function.body);
    if (!has_grid) kernel_.blocks = geometry_.blocks;
    grid_axes_ = has_grid ? block_axes : used_axes & block_axes;
    PendingAccesses pending;
    const Block body = map_block(function.body, {has_grid ? block_axes : Axes(), used_axes, !has_grid}, pending);
    kernel_.function.body = offsetter_.visit_block(body);
    kernel_.function.params.insert(kernel_.function.params.end(), workspaces_.begin(), workspaces_.end());
  }

  LoweredKernel take_kernel() { return std::move(kernel_); }

 private:
  /// Reserves shared memory for the tiles that require it. Throws CompileError if they exceed the block's limit.
  void reserve_tiles(const Block& body) {
    std::vector<Remark> tile_notes;
    walk_preorder(body, [&](const Stmt& stmt) {
      const auto* array = stmt.as<Allocate>();
      if (array == nullptr || array->memory_space < MemorySpace::Shared) return;
      const std::int64_t bytes = compute_shared_bytes(array->buffer->dtype, *as_int(array->shape[0]));
      shared_bytes_ += bytes;
      tile_notes.push_back(make_remark(stmt->loc, fmt::format("`{}` takes {} bytes", array->buffer->name, bytes)));
    });
    if (shared_bytes_ <= max_shared_bytes_) return;
    throw CompileError(
        Diagnostic{"tile-too-large",
                   make_remark(kernel_.function.loc,
                               fmt::format("the tiles that do not fit in registers need {} bytes of shared "
                                           "memory, but a block has {}; use smaller tiles, and loop over them",
                                           shared_bytes_, max_shared_bytes_)),
                   std::move(tile_notes)});
  }

  [[nodiscard]] PendingAccesses get_shared_accesses(const Effects& effects, bool is_single_threaded = false) const {
    PendingAccesses accesses{effects.reads, effects.writes, is_single_threaded};
    for (StorageSet* storage_set : {&accesses.reads, &accesses.writes})
      std::erase_if(*storage_set, [&](StorageId storage_id) { return !common_buffers_.contains(storage_id); });
    return accesses;
  }

  [[nodiscard]] bool is_varying(const Expr& value, const MappingScope& scope) const {
    return scope.is_thread_divergent() && (reads_memory(value) || reads_any(value, varying_variables_));
  }

  static void emit_barrier(MappedBlock& out) {
    const bool is_grid_barrier = (out.scope.replicated_axes & block_axes).any();
    if (is_grid_barrier && !out.scope.has_whole_grid) throw UnbindRequest{out.source, block_axes};
    if (out.scope.replicated_axes.any())
      out.stmts.emplace_back(Invoke{is_grid_barrier ? Primitive::SyncGrid : Primitive::SyncThreads});
    out.pending = {};
  }

  static void order_accesses(MappedBlock& out, const PendingAccesses& accesses) {
    if (out.pending.conflicts_with(accesses)) emit_barrier(out);
    out.pending.merge(accesses);
  }

  /// Maps `block`, and sets `pending` to its accesses after its last barrier. Appends a barrier if those conflict with
  /// `next_accesses`.
  Block map_block(const Block& block, const MappingScope& scope, PendingAccesses& pending,
                  const PendingAccesses& next_accesses = {}) {
    MappedBlock out{block, scope};
    for (const Stmt& stmt : block) map_stmt(stmt, out);
    if (out.pending.conflicts_with(next_accesses)) emit_barrier(out);
    pending = out.pending;
    return out.stmts;
  }

  void map_stmt(const Stmt& stmt, MappedBlock& out) {
    const MappingScope& scope = out.scope;
    if (const auto* array = stmt.as<Allocate>();
        array != nullptr && array->memory_space != MemorySpace::Registers && scope.replicated_axes.any())
      return allocate_for_replicas(array->buffer, out, array->memory_space);
    const Effects effects = compute_effects(stmt);
    const Axes inner_axes = collect_bound_axes({stmt}) & scope.replicated_axes;
    const bool has_writes = effects.has_io || !get_shared_accesses(effects).writes.empty() ||
                            (inner_axes.any() && contains<Allocate>({stmt}));
    const Axes idle_axes = inner_axes.none() ? scope.replicated_axes : scope.replicated_axes & block_axes & ~inner_axes;
    if (effects.has_jump() && scope.is_thread_divergent()) throw UnbindRequest{out.source, thread_axes};
    // The jump may skip the statements that contain the barrier.
    if ((effects.has_break || effects.has_continue) && (!out.pending.reads.empty() || !out.pending.writes.empty()))
      emit_barrier(out);
    if (has_writes && idle_axes.any() && !effects.has_jump())
      return emit_in_first_replica(stmt, effects, idle_axes, out);
    const bool is_replicated = inner_axes.none() && (!has_writes || scope.replicated_axes.none());
    if (!is_replicated && hoist_overwritten_operands(stmt, effects, out)) return;
    order_accesses(out, get_shared_accesses(effects));
    if (is_replicated) return emit_in_all_replicas(stmt, out);
    if (const auto* branch = stmt.as<If>()) return map_branch(*branch, out);
    const auto* loop = stmt.as<For>();
    if (loop != nullptr && loop->role == LoopRole::ThreadIndex) return map_thread_index_loop(*loop, stmt->loc, out);
    if (loop != nullptr && (get_bound_axis(*loop) & scope.replicated_axes).any()) return map_bound_loop(stmt, out);
    if (scope.is_thread_divergent() && (loop == nullptr || is_varying(loop->begin, scope) ||
                                        is_varying(loop->end, scope) || is_varying(loop->step, scope)))
      throw UnbindRequest{{stmt}, thread_axes};
    out.stmts.push_back(map_blocks(stmt, [&](const Block& body) { return map_loop_body(body, scope, effects); }));
  }

  /// Every replica evaluates a branch's condition or a loop's bounds, so a barrier must separate those reads from
  /// writes in the body. Returns false, and emits nothing, if the body writes nothing that they read.
  ///   if x[0] > 0: x[i] = 1   =>   operand = x[0] > 0; barrier; if operand: x[i] = 1
  bool hoist_overwritten_operands(const Stmt& stmt, const Effects& effects, MappedBlock& out) {
    if (stmt.as<If>() == nullptr && stmt.as<For>() == nullptr) return false;
    const StorageSet written_buffers = get_shared_accesses(effects).writes;
    Block definitions;
    const Stmt remainder = map_operands(stmt, [&](const Expr& operand) -> Expr {
      if (!reads_any(operand, written_buffers)) return operand;
      const Var value("operand", operand.dtype());
      definitions.emplace_back(Let{value, operand}, stmt->loc);
      return value;
    });
    if (definitions.empty()) return false;
    for (const Stmt& definition : definitions) map_stmt(definition, out);
    map_stmt(remainder, out);
    return true;
  }

  void map_thread_index_loop(const For& loop, const SourceLoc& loc, MappedBlock& out) const {
    Expr thread = index(0);
    for (std::size_t axis = 6; axis-- > 3;) {
      if (geometry_.threads[axis - 3] > 1) thread = thread * geometry_.get_extent(axis) + Geometry::get_index(axis);
    }
    out.stmts.emplace_back(Let{loop.index, thread}, loc);
    append_block(out.stmts, loop.body);
    const auto* last_invoke = loop.body.empty() ? nullptr : loop.body.back().as<Invoke>();
    if (last_invoke != nullptr && last_invoke->primitive == Primitive::SyncThreads) out.pending = {};
  }

  /// Maps the body of a loop whose next iteration has `next_effects`.
  Block map_loop_body(const Block& body, const MappingScope& scope, const Effects& next_effects) {
    PendingAccesses trailing_accesses;
    PendingAccesses next_accesses = get_shared_accesses(next_effects);
    next_accesses.writes.merge(compute_effects(body).declarations);
    return map_block(body, scope, trailing_accesses, next_accesses);
  }

  void emit_in_all_replicas(const Stmt& stmt, MappedBlock& out) {
    const Expr& is_active = out.scope.is_active;
    const auto* let = stmt.as<Let>();
    if (let != nullptr && (is_varying(let->value, out.scope) || body_effects_.writes.contains(let->var.get())))
      varying_variables_.insert(let->var.get());
    if (is_int(is_active, 1) || stmt.as<Allocate>() != nullptr || (let != nullptr && !reads_memory(let->value))) {
      out.stmts.push_back(stmt);
    } else if (const Var* var = get_declared_var(stmt); var != nullptr && stmt.as<For>() == nullptr) {
      Cloner cloner;
      Block guarded_block = cloner.visit_block({stmt});
      guarded_block.emplace_back(Assign{*var, cloner.visit_expr(*var)});
      varying_variables_.insert(var->get());
      append_block(out.stmts, {Let{*var, constant(var->dtype(), 0)}, If{is_active, guarded_block, {}}});
    } else {
      out.stmts.emplace_back(If{is_active, {stmt}, {}});
    }
  }

  /// Runs `stmt` in the first replica along `idle_axes`, and broadcasts the variables that it assigns through memory.
  void emit_in_first_replica(const Stmt& stmt, const Effects& effects, Axes idle_axes, MappedBlock& out) {
    Rewriter rewriter;
    Block first_replica_body;
    Block reloads;
    std::vector<std::pair<Var, Buffer>> broadcast_buffers;
    for (const Var& var : find_assigned_outer_vars({stmt})) {
      const Var local_copy(var.name(), var.dtype());
      first_replica_body.emplace_back(Let{local_copy, var});
      rewriter.add_replacement(var, local_copy);
      body_effects_.writes.insert(local_copy.get());
      broadcast_buffers.emplace_back(var, make_buffer(var.name(), var.dtype()));
      reloads.emplace_back(Assign{var, load(broadcast_buffers.back().second, {index(0)})});
    }
    if (const Var* var = get_declared_var(stmt);
        var != nullptr && stmt.as<For>() == nullptr && body_effects_.reads.contains(var->get())) {
      broadcast_buffers.emplace_back(*var, make_buffer(var->name(), var->dtype()));
      reloads.emplace_back(Let{*var, load(broadcast_buffers.back().second, {index(0)})});
    }
    append_block(first_replica_body, rewriter.visit_block({stmt}));
    for (const auto& [var, buffer] : broadcast_buffers) {
      geometry_.upper_bounds[buffer.get()] = index(1);
      allocate_for_replicas(buffer, out);
      first_replica_body.emplace_back(Store{make_unchecked_access(buffer, {index(0)}), rewriter.visit_expr(var)});
    }
    const MappingScope first_scope{out.scope.bound_axes, out.scope.replicated_axes & ~idle_axes, false,
                                   out.scope.is_active};
    PendingAccesses accesses = get_shared_accesses(effects, first_scope.replicated_axes.none());
    for (const auto& [var, buffer] : broadcast_buffers) accesses.writes.insert(buffer.get());
    order_accesses(out, accesses);
    PendingAccesses trailing_accesses;
    append_block(out.stmts,
                 first_scope.replicated_axes.none()
                     ? make_guarded(first_scope.is_active & make_first_index_test(idle_axes), first_replica_body)
                     : make_guarded(make_first_index_test(idle_axes),
                                    map_block(first_replica_body, first_scope, trailing_accesses)));
    for (const Stmt& reload : reloads) map_stmt(reload, out);
    // In the next iteration, the first replica must not overwrite the buffers before the others have read them.
    if (!reloads.empty()) emit_barrier(out);
  }

  void map_branch(const If& branch, MappedBlock& out) {
    If mapped_branch{branch.condition};
    const bool is_divergent = is_varying(branch.condition, out.scope);
    const Var condition("condition", DType::Bool);
    if (is_divergent) emit_in_all_replicas(Let{condition, branch.condition}, out);
    for (const bool is_then_side : {true, false}) {
      MappingScope scope = out.scope;
      if (is_divergent) scope.is_active = scope.is_active & (is_then_side ? Expr(condition) : ~condition);
      PendingAccesses trailing_accesses;
      (is_then_side ? mapped_branch.then_block : mapped_branch.else_block) =
          map_block(is_then_side ? branch.then_block : branch.else_block, scope, trailing_accesses);
      out.pending.merge(trailing_accesses);
    }
    if (!is_divergent) return out.stmts.push_back(std::move(mapped_branch));
    append_block(out.stmts, mapped_branch.then_block);
    append_block(out.stmts, mapped_branch.else_block);
  }

  void map_bound_loop(const Stmt& stmt, MappedBlock& out) {
    For loop = *stmt.as<For>();
    const Axes loop_axis = get_bound_axis(loop);
    const auto axis = static_cast<std::size_t>(std::countr_zero(loop_axis.to_ulong()));
    MappingScope body_scope{out.scope.bound_axes | loop_axis, out.scope.replicated_axes & ~loop_axis,
                            out.scope.has_whole_grid && (loop_axis & block_axes).none(), out.scope.is_active};
    const bool is_leaf = (collect_bound_axes(loop.body) & body_scope.replicated_axes).none();

    Rewriter partial_rewriter;
    Block combine_stmts;
    for (const Var& accumulator : find_assigned_outer_vars(loop.body)) {
      const auto op = find_reduction_op(loop.body, accumulator);
      if ((loop_axis & block_axes).any()) throw UnbindRequest{{stmt}, loop_axis};
      if (!op) continue;
      const Var partial_result(accumulator.name() + "_partial", accumulator.dtype());
      const Var reduced_result(accumulator.name() + "_reduced", accumulator.dtype());
      out.stmts.emplace_back(Let{partial_result, get_exact_identity_element(*op, accumulator.dtype())});
      partial_rewriter.add_replacement(accumulator, partial_result);
      varying_variables_.insert(partial_result.get());
      const Axes reduction_axes = (is_leaf ? out.scope.replicated_axes : loop_axis) & thread_axes;
      const auto [x, y, z] = geometry_.threads;
      combine_stmts.emplace_back(
          Invoke{.primitive = Primitive::ReduceBlock,
                 .result = reduced_result,
                 .operands = {partial_result},
                 .immediates = {*op, static_cast<std::int64_t>((reduction_axes >> 3).to_ulong()), x, y, z}});
      append_block(combine_stmts,
                   make_guarded(out.scope.is_active, {Assign{accumulator, apply(*op, {accumulator, reduced_result})}}));
    }
    loop.body = partial_rewriter.visit_block(loop.body);

    const Expr max_trip_count = geometry_.upper_bounds[loop.index.get()];
    const Expr extent = geometry_.get_extent(axis);
    const bool runs_once =
        is_int(loop.step, 1) && as_int(max_trip_count) && as_int(max_trip_count) <= as_int(extent) && as_int(extent);
    For strided_loop{loop.index, loop.begin + Geometry::get_index(axis) * loop.step, loop.end, extent * loop.step,
                     loop.body};
    if (is_leaf) {
      const Block leaf_loop = runs_once
                                  ? Block{Let{loop.index, strided_loop.begin}, If{loop.index < loop.end, loop.body, {}}}
                                  : Block{Stmt(strided_loop, stmt->loc)};
      append_block(out.stmts,
                   make_guarded(body_scope.is_active & make_first_index_test(body_scope.replicated_axes & thread_axes),
                                leaf_loop));
    } else if ((loop_axis & block_axes).any()) {
      if (is_varying(compute_trip_count(loop.begin, loop.end, loop.step), out.scope) ||
          is_varying(loop.begin, out.scope))
        throw UnbindRequest{{stmt}, loop_axis};
      strided_loop.body = map_loop_body(loop.body, body_scope, {});
      out.stmts.emplace_back(std::move(strided_loop), stmt->loc);
    } else {
      map_predicated_loop(loop, axis, body_scope, out);
    }
    append_block(out.stmts, combine_stmts);
  }

  /// Maps a thread-bound loop that contains barriers: all threads run every iteration, and those out of range are
  /// inactive.
  void map_predicated_loop(const For& loop, std::size_t axis, MappingScope body_scope, MappedBlock& out) {
    const Var begin("begin", DType::Int64);
    const Var iteration_count("trip_count", DType::Int64);
    emit_in_all_replicas(Let{begin, loop.begin}, out);
    emit_in_all_replicas(Let{iteration_count, compute_trip_count(begin, loop.end, loop.step)}, out);
    Expr max_trip_count = geometry_.upper_bounds[loop.index.get()];
    if (!as_int(max_trip_count) && !is_varying(iteration_count, out.scope)) max_trip_count = iteration_count;
    if (!max_trip_count || reads_memory(loop.step)) throw UnbindRequest{loop.body, thread_axes};
    const Var step_index("step", DType::Int64);
    const Var is_active("active", DType::Bool);
    const Expr step_count = ceildiv(max_trip_count, geometry_.get_extent(axis));
    const Expr iteration =
        (is_int(step_count, 1) ? index(0) : Expr(step_index)) * geometry_.get_extent(axis) + Geometry::get_index(axis);
    Block body{Let{loop.index, begin + iteration * loop.step},
               Let{is_active, body_scope.is_active & (iteration < iteration_count)}};
    varying_variables_.insert({loop.index.get(), is_active.get()});
    body_scope.is_active = is_active;
    append_block(body, map_loop_body(loop.body, body_scope, {}));
    append_block(out.stmts,
                 is_int(step_count, 1) ? body : Block{make_range_loop(step_index, step_count, body, LoopKind::Serial)});
  }

  static std::optional<Op> find_reduction_op(const Block& body, const Var& accumulator) {
    std::optional<Op> op;
    walk_preorder(body, [&](const Stmt& stmt) {
      const auto* assign = stmt.as<Assign>();
      const auto update = assign != nullptr && are_identical(assign->var, accumulator)
                              ? analysis::match_folded_update(*assign)
                              : std::nullopt;
      if (update) op = update->op;
    });
    return op;
  }

  /// Allocates `buffer` in shared memory or a workspace, with one array for each index along the enclosing bound axes.
  void allocate_for_replicas(const Buffer& buffer, const MappedBlock& out,
                             MemorySpace memory_space = MemorySpace::Any) {
    const Expr max_element_count = geometry_.upper_bounds[buffer.get()];
    if (!max_element_count) throw UnbindRequest{out.source, out.scope.replicated_axes};
    Expr offset = index(0);
    Expr count = max_element_count;
    const auto add_axes = [&](Axes axes) {
      for (std::size_t axis = 0; axis < axes.size(); ++axis) {
        if (!axes[axis]) continue;
        offset = offset + Geometry::get_index(axis) * count;
        count = count * geometry_.get_extent(axis);
      }
    };
    add_axes(out.scope.bound_axes & thread_axes);
    const std::int64_t bytes = compute_shared_bytes(buffer->dtype, as_int(count).value_or(INT64_MAX));
    const bool fits_in_shared_memory = !is_clustered_ && (out.scope.replicated_axes & block_axes).none() &&
                                       bytes <= max_shared_bytes_ - reserved_shared_bytes - shared_bytes_;
    const bool is_shared = memory_space != MemorySpace::Any || fits_in_shared_memory;
    if (memory_space == MemorySpace::Any && fits_in_shared_memory) shared_bytes_ += bytes;
    if (!is_shared) add_axes(grid_axes_ & ~out.scope.replicated_axes);
    if (!is_shared) kernel_.workspaces.emplace_back(buffer->dtype, count);
    const ArrayParam array{.buffer = buffer,
                           .shape = {is_shared ? count : index(0)},
                           .is_shared_memory = is_shared,
                           .strides = {index(1)}};
    (is_shared ? kernel_.function.params : workspaces_).push_back({buffer->name, array});
    if (memory_space != MemorySpace::PipelinedShared) common_buffers_.insert(buffer.get());
    offsetter_.offsets[buffer] = offset;
  }

  Geometry geometry_;
  Axes grid_axes_;
  Effects body_effects_;
  LoweredKernel kernel_;
  std::vector<Param> workspaces_;
  AccessOffsetter offsetter_;
  StorageSet common_buffers_;     ///< The buffers that several replicas access.
  StorageSet varying_variables_;  ///< Variables that may differ among the threads of a block.
  std::int64_t max_shared_bytes_, shared_bytes_ = 0;
  bool is_clustered_;
};

}  // namespace

std::optional<LoweredKernel> map_to_threads(Function function, const MapOptions& options) {
  const auto unbind_loops = [&](const Block& code, Axes axes) {
    StorageSet loops;
    bool has_thread_index_loop = false;
    walk_preorder(code, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      if (loop == nullptr || (get_bound_axis(*loop) & axes).none()) return;
      loops.insert(loop->index.get());
      has_thread_index_loop |= loop->role == LoopRole::ThreadIndex;
    });
    function.body = remove_bindings(function.body, loops);
    return !has_thread_index_loop;
  };
  if (options.has_grid && (collect_bound_axes(function.body) & block_axes).any())
    unbind_loops(function.body, block_axes);
  for (;;) {
    try {
      return ThreadMapper(function, options).take_kernel();
    } catch (const UnbindRequest& request) {
      if (!unbind_loops(request.code, request.axes)) return std::nullopt;
    }
  }
}

}  // namespace kiln::cuda
