// Keeps a binding to blocks or threads only on a loop whose iterations are independent apart from atomics and, for
// threads, reductions into variables. Removing a binding is always correct.
//   for i on blocks: total += f(i)   =>   cell = total; (for i on blocks: atomic_add(cell, f(i))); total = cell
//
// A vector loop outside any thread-bound loop becomes a loop nest that the block runs cooperatively, together with the
// parallel loops that directly enclose it.
#include "targets/cuda/resolve_bindings.h"

#include <algorithm>

#include "analysis/updates.h"
#include "ir/build.h"
#include "passes/resolve_annotations.h"
#include "schedule/loops.h"
#include "targets/cuda/geometry.h"
#include "targets/cuda/tiles/nest.h"

namespace kiln::cuda {
namespace {

using namespace ir;
using analysis::Reduction;

struct ReductionsToAtomics final : Rewriter {
  StorageSet tensors;
  std::unordered_map<StorageId, Buffer> accumulator_buffers;
  bool is_convertible = true;

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* store = stmt.as<Store>();
    const auto* assign = stmt.as<Assign>();
    const bool is_update = (store != nullptr && tensors.contains(get_root_buffer(store->destination.buffer))) ||
                           (assign != nullptr && accumulator_buffers.contains(assign->var.get()));
    if (!is_update) {
      out.push_back(map_blocks(stmt, [&](const Block& inner_block) { return visit_block(inner_block); }));
      return;
    }
    const auto atomic =
        to_atomic(*analysis::match_update(stmt),
                  store != nullptr ? store->destination
                                   : make_unchecked_access(accumulator_buffers.at(assign->var.get()), {index(0)}));
    is_convertible &= atomic.has_value();
    if (atomic) out.emplace_back(*atomic, stmt->loc);
  }
};

struct VariablesToBuffers final : Rewriter {
  std::unordered_map<StorageId, Buffer> accumulator_buffers;

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* assign = stmt.as<Assign>();
    if (assign == nullptr || !accumulator_buffers.contains(assign->var.get())) return out.push_back(rebuild_node(stmt));
    const Buffer& accumulator_buffer = accumulator_buffers.at(assign->var.get());
    if (const auto update = analysis::match_folded_update(*assign))
      out.emplace_back(Store{.destination = make_unchecked_access(accumulator_buffer, {}),
                             .value = apply(update->op, {load(accumulator_buffer, {}), update->operand}),
                             .reduction_op = update->op},
                       stmt->loc);
  }
};

class ResolveBindings final : public schedule::Walker {
 public:
  ResolveBindings(const Function& function, bool makes_nests) : Walker(function), makes_nests_(makes_nests) {
    for (const Param& param : function.params) {
      if (const auto* array = param.as_array(); array != nullptr && array->is_misaligned)
        misaligned_buffers_.insert(array->buffer.get());
    }
  }

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto* original_loop = stmt.as<For>();
    if (original_loop == nullptr) return out.push_back(visit_children(stmt));
    For loop = *original_loop;
    const bool is_bound = loop.binding > Binding::Cpu;
    const bool is_nest_candidate =
        loop.is_vectorized && makes_nests_ && loop.binding < Binding::ThreadX && collect_bound_axes(loop.body).none();
    const auto reductions =
        is_bound || is_nest_candidate ? passes::find_parallel_reductions(context, stmt) : std::nullopt;
    const bool is_nest_axis = is_nest_candidate && reductions;
    ReductionsToAtomics atomic_rewriter;
    Block prologue;
    Block epilogue;
    for (const Reduction& reduction : reductions.value_or(std::vector<Reduction>())) {
      if (reduction.buffer) atomic_rewriter.tensors.insert(reduction.storage_id);
      atomic_rewriter.is_convertible &= !misaligned_buffers_.contains(reduction.storage_id);
      if (reduction.buffer || is_nest_axis || loop.binding >= Binding::ThreadX) continue;
      atomic_rewriter.is_convertible &= !reduced_by_threads_.contains(reduction.storage_id);
      const Var accumulator = find_assigned_var(loop.body, reduction.storage_id);
      const Buffer& accumulator_buffer = atomic_rewriter.accumulator_buffers[reduction.storage_id] =
          make_buffer(accumulator.name(), accumulator.dtype());
      append_block(prologue, {Allocate{accumulator_buffer, {index(1)}, false},
                              Store{make_unchecked_access(accumulator_buffer, {index(0)}), accumulator}});
      epilogue.emplace_back(Assign{accumulator, load(accumulator_buffer, {index(0)})});
    }
    const Block body = atomic_rewriter.visit_block(loop.body);
    const bool is_parallel = reductions && atomic_rewriter.is_convertible && (is_bound || is_nest_axis);
    if (is_parallel) loop.body = body;
    if (!is_parallel || is_nest_axis) loop.binding = Binding::None;
    if (is_parallel || (loop.kind == LoopKind::Independent && !passes::can_run_independently(loop)))
      loop.kind = LoopKind::Serial;
    loop.is_vectorized = false;
    if (is_parallel) append_block(out, visit_block(prologue));
    loop = descend_into(loop, stmt->loc, is_parallel && is_nest_axis);
    if (is_parallel && is_nest_axis) {
      make_nest_axis(loop);
    } else if (makes_nests_ && loop.binding == Binding::None) {
      join_nest(stmt, loop);
    }
    out.emplace_back(std::move(loop), stmt->loc);
    if (is_parallel) append_block(out, epilogue);
  }

  For descend_into(const For& loop, const SourceLoc& loc, bool is_nest_axis) {
    const auto saved_state = std::pair(reduced_by_threads_, makes_nests_);
    makes_nests_ &= !is_nest_axis && loop.binding < Binding::ThreadX;
    for (const Var& accumulator :
         loop.binding >= Binding::ThreadX ? find_assigned_outer_vars(loop.body) : std::vector<Var>())
      reduced_by_threads_.insert(accumulator.get());
    For result = *visit_children(Stmt(loop, loc)).as<For>();
    std::tie(reduced_by_threads_, makes_nests_) = saved_state;
    return result;
  }

  void make_nest_axis(For& loop) const {
    loop = schedule::normalize_loop(loop, ranges);
    loop.kind = find_assigned_outer_vars(loop.body).empty() ? LoopKind::Independent : LoopKind::Reduction;
    std::tie(loop.role, loop.is_vectorized) = std::pair(LoopRole::Tile, true);
  }

  /// Makes `loop`, whose body is only definitions and a nest, one more axis of that nest if its iterations are
  /// independent.
  void join_nest(const Stmt& original, For& loop) {
    if (loop.body.empty() || !is_nest(loop.body.back())) return;
    const Effects loop_effects = compute_effects(Stmt(loop));
    const Block definitions(loop.body.begin(), loop.body.end() - 1);
    const auto can_sink = [&](const Stmt& stmt) {
      return stmt.as<Let>() != nullptr && !schedule::has_tiles({stmt}) &&
             !loop_effects.writes.contains(stmt.as<Let>()->var.get()) &&
             !reads_any(stmt.as<Let>()->value, loop_effects.writes);
    };
    bool can_join = std::ranges::all_of(definitions, can_sink);
    const std::function<Block(const Block&)> sink_definitions = [&](const Block& body) {
      if (body.size() != 1 || !is_nest(body[0])) {
        Block innermost_body = definitions;
        append_block(innermost_body, body);
        return innermost_body;
      }
      can_join &= !loop_effects.may_affect(body[0].as<For>()->end);
      return Block{map_blocks(body[0], sink_definitions)};
    };
    const Block body = sink_definitions({loop.body.back()});
    const auto reductions = can_join ? passes::find_parallel_reductions(context, original) : std::nullopt;
    const auto is_still_stored = [&](const Reduction& reduction) {
      return contains(body, [&](const Stmt& stmt) {
        return stmt.as<Store>() != nullptr &&
               get_root_buffer(stmt.as<Store>()->destination.buffer) == reduction.storage_id;
      });
    };
    if (!reductions || std::ranges::any_of(*reductions, is_still_stored)) return;
    loop.body = body;
    make_nest_axis(loop);
  }

  StorageSet misaligned_buffers_;  ///< Arrays that a GPU cannot update atomically.
  StorageSet
      reduced_by_threads_;  ///< Variables that enclosing thread loops reduce, and whose updates must stay visible.
  bool makes_nests_;
};

/// Replaces the variables that each nest reduces into by buffers.
Block buffer_nest_accumulators(const Block& block) {
  Block out;
  for (const Stmt& stmt : block) {
    if (!is_nest(stmt)) {
      out.push_back(map_blocks(stmt, buffer_nest_accumulators));
      continue;
    }
    VariablesToBuffers rewriter;
    Block epilogue;
    for (const Var& accumulator : find_assigned_outer_vars({stmt})) {
      const Buffer& accumulator_buffer = rewriter.accumulator_buffers[accumulator.get()] =
          make_buffer(accumulator.name(), accumulator.dtype());
      append_block(out, {Allocate{accumulator_buffer, {}, false},
                         Stmt(Store{make_unchecked_access(accumulator_buffer, {}), accumulator}, stmt->loc)});
      epilogue.emplace_back(Assign{accumulator, load(accumulator_buffer, {})}, stmt->loc);
    }
    append_block(out, rewriter.visit_block({stmt}));
    append_block(out, epilogue);
  }
  return out;
}

}  // namespace

Block resolve_bindings(const Function& function, bool makes_nests) {
  return buffer_nest_accumulators(ResolveBindings(function, makes_nests).rewrite_function());
}

}  // namespace kiln::cuda
