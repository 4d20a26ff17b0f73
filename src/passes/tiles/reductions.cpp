#include "passes/tiles/reductions.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/strided_slice.h"

namespace kiln::passes {

using namespace ir;

std::string get_result_name(const Combiner& combiner) {
  const std::optional<Op> op = combiner.op;
  if (op == Op::Add) return "sum";
  return op == Op::Min || op == Op::Max ? std::string(get_op_info(*op).name) : "accumulator";
}

// Along the innermost axis:   for i: (sum = 0; for j in lanes: sum += x[i, j]); out[i] = sum
// Along another axis:         for j in lanes: (sum = 0; for i: sum += x[i, j]); out[j] = sum
Region lower_operation(LoopNestBuilder& builder, const Reduce& node) {
  const DType dtype = node.tile.dtype();
  NestBody nest = builder.create_body(node.tile.shape());
  const Expr value = nest.get_element(node.tile);
  const Combiner& combiner = node.combiner;
  const std::vector<int> order = combiner.op ? builder.choose_loop_order(nest, value) : get_all_axes(nest.shape.size());
  std::vector<int> reduced_axes;
  std::vector<int> result_axes;
  std::vector<int> layout;
  for (const int axis : order) {
    const bool is_reduced = std::ranges::binary_search(node.axes, axis);
    (is_reduced ? reduced_axes : result_axes).push_back(axis);
    if (!is_reduced)
      layout.push_back(axis - static_cast<int>(std::ranges::lower_bound(node.axes, axis) - node.axes.begin()));
  }
  Region result = builder.allocate_region(get_result_name(combiner), dtype, remove_axes(nest.shape, node.axes), layout);
  const Access target = make_region_access(result, remove_axes(nest.position, node.axes));

  const bool is_across_lanes = combiner.op && reduced_axes.back() == order.back();
  const Var accumulator(get_result_name(combiner), dtype);
  nest.emit_stmt(Assign{accumulator, combiner.combine(accumulator, value)});
  Block row_body{Stmt(Let{accumulator, combiner.identity}, builder.loc)};
  append_block(row_body, nest.wrap_in_loops(nest.stmts, reduced_axes,
                                            combiner.op ? LoopKind::Reduction : LoopKind::Serial, is_across_lanes));
  row_body.emplace_back(Store{target, accumulator}, builder.loc);
  append_block(*builder.out, nest.wrap_in_loops(row_body, result_axes, LoopKind::Independent, !is_across_lanes));
  return result;
}

Region lower_operation(LoopNestBuilder& builder, const Scan& node) {
  const DType dtype = node.tile.dtype();
  NestBody nest = builder.create_body(node.tile.shape());
  const Expr value = nest.get_element(node.tile);
  std::vector<int> order = builder.choose_loop_order(nest, value);
  Region result = builder.allocate_region("sums", dtype, nest.shape, order);
  const int innermost_axis = order.back();
  const Combiner& combiner = node.combiner;
  std::erase_if(order, [&](int axis) { return axis == innermost_axis || axis == node.axis; });
  const Expr neutral_element = combiner.get_neutral_element();
  Block row_body;
  // Strided access along columns is acceptable when the tile fits in the cache.
  if (innermost_axis == node.axis || !builder.use_prefetches) {
    const bool is_across_lanes = innermost_axis == node.axis && combiner.op == Op::Add;
    const Var accumulator("sum", dtype);
    nest.emit_stmt(Assign{accumulator, combiner.combine(accumulator, value)});
    nest.emit_stmt(Store{make_region_access(result, nest.position), accumulator});
    row_body.emplace_back(Let{accumulator, neutral_element}, builder.loc);
    append_block(row_body,
                 nest.wrap_in_loops(nest.stmts, {node.axis}, is_across_lanes ? LoopKind::Reduction : LoopKind::Serial,
                                    is_across_lanes));
    if (innermost_axis != node.axis)
      row_body = nest.wrap_in_loops(row_body, {innermost_axis}, LoopKind::Independent, true);
  } else {
    Position previous_position = nest.position;
    previous_position[node.axis] = previous_position[node.axis] - index(1);
    Access previous_element = make_region_access(result, previous_position);
    previous_element.mask = index(0) < nest.position[node.axis];
    nest.emit_stmt(Store{make_region_access(result, nest.position),
                         combiner.combine(make_expr(Load{previous_element, neutral_element}), value)});
    row_body = nest.wrap_in_loops(nest.wrap_in_loops(nest.stmts, {innermost_axis}, LoopKind::Independent, true),
                                  {node.axis}, LoopKind::Serial, false);
  }
  append_block(*builder.out, nest.wrap_in_loops(row_body, order, LoopKind::Independent, false));
  return result;
}

Region lower_operation(LoopNestBuilder& builder, const Argsort& node) {
  NestBody nest = builder.create_body(node.tile.shape());
  std::vector<int> other_axes = remove_axes(get_all_axes(nest.shape.size()), {node.axis});
  std::vector<int> layout = other_axes;
  layout.push_back(node.axis);
  Region result = builder.allocate_region("order", DType::Int64, nest.shape, layout);

  const Expr& length = nest.shape[node.axis];
  const Buffer keys = make_buffer("keys", is_half(node.tile.dtype()) ? DType::Float32 : node.tile.dtype());
  const Buffer scratch = make_buffer("scratch", DType::Int64);
  Block row_body{Stmt(Allocate{keys, {length}, false}, builder.loc),
                 Stmt(Allocate{scratch, {length}, false}, builder.loc)};
  const Expr key = cast(keys->dtype, nest.get_element(node.tile));
  nest.emit_stmt(Store{make_unchecked_access(keys, {nest.position[node.axis]}), key});
  append_block(row_body, nest.wrap_in_loops(nest.stmts, {node.axis}, LoopKind::Independent, true));
  Position row_start = nest.position;
  row_start[node.axis] = index(0);
  row_body.emplace_back(Evaluate{call(Intrinsic::Argsort, {},
                                      {make_expr(Address{make_unchecked_access(keys, {index(0)})}),
                                       make_expr(Address{make_region_access(result, row_start), true}),
                                       make_expr(Address{make_unchecked_access(scratch, {index(0)}), true}), length})},
                        builder.loc);
  append_block(*builder.out, nest.wrap_in_loops(row_body, other_axes, LoopKind::Independent, false));
  return result;
}

}  // namespace kiln::passes
