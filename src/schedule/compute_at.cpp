// Computes, in each iteration of a loop, only the part of a tensor that the iteration reads.
//   t[n]; (for i: t[i] = f(i)); (for j: ... t[j] + t[j + 1] ...)   =>   for j: t[2]; (for i in [j, j + 2): ...); ...
// The producer nests must write nothing else, and their inputs must not change until the loop has ended.
#include <algorithm>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"
#include "schedule/tensors.h"

namespace kiln::schedule {
namespace {

using namespace ir;

/// A producer loop whose iteration `i` computes index `i + offset` of an axis, independently of other iterations.
struct AxisProducerLoop {
  Var index;
  Expr offset;
};

int count_accesses(const Block& block, const Buffer& tensor) {
  int access_count = 0;
  analysis::for_each_access(block, [&](const Access& access, bool) { access_count += access.buffer == tensor; });
  return access_count;
}

bool writes_only_tensor(const Effects& effects, const Buffer& tensor) {
  return !effects.has_io && !effects.has_jump() && std::ranges::all_of(effects.writes, [&](StorageId storage_id) {
    return storage_id == tensor.get() || effects.declarations.contains(storage_id);
  });
}

std::optional<AxisProducerLoop> find_axis_loop(const Stmt& producer, const Buffer& tensor, std::size_t axis) {
  const Effects producer_effects = compute_effects(producer);
  const int access_count = count_accesses({producer}, tensor);
  std::optional<AxisProducerLoop> result;
  walk_preorder({producer}, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || !is_int(loop->step, 1) || !is_countable(*loop) ||
        count_accesses({stmt}, tensor) != access_count)
      return;
    std::vector<Expr> subscripts;
    analysis::for_each_access(stmt, [&](const Access& access, bool) {
      if (access.buffer == tensor) subscripts.push_back(access.indices[axis]);
    });
    const Expr offset = analysis::to_linear_form(subscripts[0] - loop->index).to_expr();
    const bool has_same_subscript =
        std::ranges::all_of(subscripts, [&](const Expr& subscript) { return are_identical(subscript, subscripts[0]); });
    if (has_same_subscript && !producer_effects.may_affect(offset) && writes_only_tensor(compute_effects(stmt), tensor))
      result = AxisProducerLoop{loop->index, offset};
  });
  return result;
}

struct LoopRangeRestrictor final : Walker {
  using Walker::Walker;

  std::unordered_map<StorageId, std::pair<Expr, Expr>> loop_ranges;

  void transform_stmt(const Stmt& stmt, Block& out) override {
    if (stmt.as<For>() == nullptr || !loop_ranges.contains(as_loop(stmt).index.get())) {
      out.push_back(rebuild_node(stmt));
      return;
    }
    For loop = as_loop(stmt);
    const auto [begin, end] = loop_ranges.at(loop.index.get());
    loop.begin = ranges.simplify_expr(max(loop.begin, begin));
    loop.end = ranges.simplify_expr(min(loop.end, end));
    out.push_back(rebuild_node(Stmt(std::move(loop), stmt->loc)));
  }
};

/// Returns the loop body `users`, preceded by the allocation of the tensor and by `producers` restricted to it.
Block prepend_producers(Context& context, Allocate allocation, const Block& producers, const Block& users,
                        const SourceLoc& loc) {
  const Buffer& tensor = allocation.buffer;
  TensorFootprint footprint_region(context, users, tensor, allocation.shape);
  LoopRangeRestrictor restrictor(context, producers);
  for (std::size_t axis = 0; axis < allocation.shape.size(); ++axis) {
    std::vector<AxisProducerLoop> axis_loops;
    for (const Stmt& producer : producers) {
      const auto axis_loop = find_axis_loop(producer, tensor, axis);
      if (axis_loop && !restrictor.loop_ranges.contains(axis_loop->index.get())) axis_loops.push_back(*axis_loop);
    }
    if (axis_loops.size() < producers.size()) {
      std::tie(footprint_region.origin[axis], footprint_region.allocated_shape[axis]) =
          std::pair(index(0), allocation.shape[axis]);
      continue;
    }
    for (const auto& [axis_index, offset] : axis_loops)
      restrictor.loop_ranges[axis_index.get()] = {
          footprint_region.origin[axis] - offset,
          footprint_region.origin[axis] + footprint_region.extents[axis] - offset};
  }
  Block body = restrictor.visit_block(producers);
  append_block(body, users);
  body = rewrite_accesses(body, tensor, allocation.shape,
                          [&](Access& access) { footprint_region.rebase_access(access, tensor); });
  allocation.shape = footprint_region.allocated_shape;
  body.emplace(body.begin(), allocation, loc);
  return body;
}

}  // namespace

PrimitiveResult compute_at(Context& context, const Block& stmts, const Var& loop_index) {
  Allocate allocation = *stmts[0].as<Allocate>();
  const Buffer& tensor = allocation.buffer;
  const SourceLoc& loc = stmts[0]->loc;
  const std::string action = fmt::format("compute `{}` at loop `{}`", tensor->name, loop_index.name());
  require_scalar_accesses(stmts, tensor, loc, action);
  const auto is_target = make_loop_matcher(loop_index);
  const auto consumer = std::ranges::find_if(stmts, [&](const Stmt& stmt) { return contains({stmt}, is_target); });
  if (consumer == stmts.end()) reject(loc, action, "the loop must come after the tensor's declaration");

  Block producers;
  Block remaining_stmts;
  StorageSet producer_inputs;
  for (const Stmt& stmt : std::span(stmts.begin() + 1, consumer + 1)) {
    const Effects effects = compute_effects(stmt);
    const bool is_producer = &stmt != &*consumer && effects.writes.contains(tensor.get());
    if (is_producer && (stmt.as<For>() == nullptr || !writes_only_tensor(effects, tensor)))
      reject(stmt->loc, action,
             "each producer of the tensor must be a loop that writes nothing else; apply `fission` first");
    if (!is_producer && has_intersection(effects.writes, producer_inputs))
      reject(stmt->loc, action, "this statement modifies the tensor or an input of its producer");
    (is_producer ? producers : remaining_stmts).push_back(stmt);
    if (!is_producer) continue;
    producer_inputs.insert(effects.reads.begin(), effects.reads.end());
    producer_inputs.insert(tensor.get());
  }
  if (producers.empty()) reject(loc, action, "no statement writes the tensor before the loop");
  remaining_stmts.insert(remaining_stmts.end(), consumer + 1, stmts.end());
  allocation.is_zeroed &= !analysis::is_written_before_read(context.ranges, stmts, tensor, allocation.shape);

  return {edit_block(context, remaining_stmts, is_target, [&](Context& inner_context, Block target_stmts) {
    For loop = as_loop(target_stmts[0]);
    if (count_accesses(loop.body, tensor) != count_accesses(remaining_stmts, tensor))
      reject(loc, action, "the tensor is also read outside the loop");
    const LoopRangeScope loop_scope(inner_context.ranges, loop);
    loop.body = prepend_producers(inner_context, allocation, producers, loop.body, loc);
    target_stmts[0] = Stmt(std::move(loop), target_stmts[0]->loc);
    return target_stmts;
  })};
}

}  // namespace kiln::schedule
