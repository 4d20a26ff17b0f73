// The expression, buffer and block fields of each node type. Every generic traversal is built on this list.
#pragma once

#include <concepts>
#include <tuple>

#include "ir/stmt.h"

namespace kiln::ir {

template <class T, class... Kinds>
concept OneOf = (std::same_as<std::remove_const_t<T>, Kinds> || ...);

// Each overload returns the fields that a node uses, in evaluation order. Declared variables and buffers are excluded.
auto get_fields(OneOf<Literal, Variable, LaunchIndex, Jump> auto& /*leaf*/) { return std::tie(); }
auto get_fields(OneOf<StridedSlice::Axis> auto& node) { return std::tie(node.step, node.extent); }
auto get_fields(OneOf<StridedSlice> auto& node) { return std::tie(node.origin, node.axes); }
auto get_fields(OneOf<Region> auto& node) { return std::tie(node.buffer, node.strided_slice); }
auto get_fields(OneOf<Access> auto& node) { return std::tie(node.buffer, node.indices, node.mask); }
auto get_fields(OneOf<Apply> auto& node) { return std::tie(node.operands); }
auto get_fields(OneOf<Ramp> auto& node) { return std::tie(node.base, node.step, node.extent); }
auto get_fields(OneOf<Slice> auto& node) { return std::tie(node.tile, node.strided_slice); }
auto get_fields(OneOf<Reshape> auto& node) { return std::tie(node.tile, node.shape); }
auto get_fields(OneOf<Reduce, Scan, Argsort> auto& node) { return std::tie(node.tile); }
auto get_fields(OneOf<Matmul> auto& node) { return std::tie(node.a, node.b, node.acc); }
auto get_fields(OneOf<Load> auto& node) { return std::tie(node.source, node.masked_value); }
auto get_fields(OneOf<CopyIn> auto& node) { return std::tie(node.source, node.offsets, node.shape, node.pad_value); }
auto get_fields(OneOf<Address> auto& node) { return std::tie(node.access); }
auto get_fields(OneOf<Call> auto& node) { return std::tie(node.operands, node.shape); }
auto get_fields(OneOf<Let, Assign> auto& node) { return std::tie(node.value); }
auto get_fields(OneOf<Allocate, Alias> auto& node) { return std::tie(node.shape); }
auto get_fields(OneOf<Store> auto& node) { return std::tie(node.value, node.destination); }
auto get_fields(OneOf<CopyOut> auto& node) { return std::tie(node.value, node.destination, node.offsets); }
auto get_fields(OneOf<Atomic> auto& node) { return std::tie(node.value, node.expected_value, node.destination); }
auto get_fields(OneOf<For> auto& node) {
  return std::tie(node.begin, node.end, node.step, node.cycles_per_iteration, node.body);
}
auto get_fields(OneOf<Loop> auto& node) { return std::tie(node.body); }
auto get_fields(OneOf<If> auto& node) { return std::tie(node.condition, node.then_block, node.else_block); }
auto get_fields(OneOf<Assert> auto& node) { return std::tie(node.condition, node.message.values); }
auto get_fields(OneOf<Print> auto& node) { return std::tie(node.message.values); }
auto get_fields(OneOf<Evaluate> auto& node) { return std::tie(node.call); }
auto get_fields(OneOf<Invoke> auto& node) { return std::tie(node.operands, node.accessed_buffers); }

/// Calls `visit` on each `Field` directly in `node`, where `Field` is `Expr`, `Buffer`, `Block`, `Access` or `Region`.
/// Absent optional expressions are skipped. The references are const if the node is.
template <class Field, class Node, class Visit>
void for_each_field(Node& node, Visit&& visit) {
  if constexpr (OneOf<Node, Expr> && OneOf<Field, Expr>) {
    if (node) visit(node);
  } else if constexpr (OneOf<Node, Field>) {
    visit(node);
  } else if constexpr (OneOf<Node, ExprKind, StmtKind>) {
    std::visit([&](auto& alternative) { for_each_field<Field>(alternative, visit); }, node);
  } else if constexpr (OneOf<Node, std::vector<Expr>, std::vector<Buffer>, std::vector<StridedSlice::Axis>>) {
    for (auto& item : node) for_each_field<Field>(item, visit);
  } else if constexpr (!OneOf<Node, Expr, Buffer, Block>) {
    std::apply([&](auto&... field) { (for_each_field<Field>(field, visit), ...); }, get_fields(node));
  }
}

}  // namespace kiln::ir
