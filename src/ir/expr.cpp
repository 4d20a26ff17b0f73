#include "ir/expr.h"

#include <algorithm>
#include <atomic>

#include "ir/fold.h"
#include "ir/operands.h"
#include "ir/strided_slice.h"
#include "support/overloaded.h"

namespace kiln::ir {
namespace {

struct ExprType {
  DType dtype;
  Shape shape;
};

/// Returns the shape of the first tile among the operands of `node`.
template <class Node>
Shape get_common_shape(const Node& node) {
  Shape shape;
  for_each_field<Expr>(node, [&](const Expr& operand) {
    if (shape.empty()) shape = operand.shape();
    check_invariant(!operand.is_tile() || operand.shape().size() == shape.size(), "operands differ in rank");
  });
  return shape;
}

bool is_in_domain(OpDomain domain, DType dtype) {
  switch (domain) {
    case OpDomain::Any: return true;
    case OpDomain::Numbers: return dtype != DType::Bool;
    case OpDomain::Integers: return is_integer(dtype);
    case OpDomain::Bits: return !is_float(dtype);
    case OpDomain::Floats: return is_float(dtype);
  }
  return false;
}

ExprType infer_type(const Apply& node) {
  const DType dtype = node.operands.back().dtype();
  bool is_valid =
      std::ssize(node.operands) == get_op_info(node.op).arity && is_in_domain(get_op_info(node.op).domain, dtype);
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    is_valid &= node.operands[i].dtype() == (node.op == Op::Select && i == 0 ? DType::Bool : dtype);
  }
  if (!is_valid)
    throw_internal_error(fmt::format("`{}` has operands of the wrong count or dtype", get_op_info(node.op).name));
  return {node.result_dtype, get_common_shape(node)};
}

ExprType infer_type(const Reduce& node) {
  Shape shape;
  for (int axis = 0; axis < node.tile.rank(); ++axis) {
    if (!std::ranges::binary_search(node.axes, axis)) shape.push_back(node.tile.shape()[axis]);
  }
  return {node.tile.dtype(), shape};
}

bool matches_operand_kind(OperandKind kind, const Expr& operand) {
  const auto* address = operand.as<Address>();
  switch (kind) {
    case OperandKind::ReadAddress: return address != nullptr && !address->is_written;
    case OperandKind::WrittenAddress: return address != nullptr && address->is_written;
    case OperandKind::Index: return operand.dtype() == DType::Int64;
    case OperandKind::Condition: return operand.dtype() == DType::Bool;
    case OperandKind::Scalar: return !operand.is_tile();
  }
  return false;
}

ExprType infer_type(const Call& node) {
  const IntrinsicInfo& signature = get_intrinsic_info(node.intrinsic);
  const std::size_t required_count = signature.operands.size();
  bool is_valid = node.immediates.size() == signature.immediate_count && node.operands.size() >= required_count &&
                  node.operands.size() <= required_count + signature.optional_operands.size();
  for (std::size_t i = 0; is_valid && i < node.operands.size(); ++i) {
    is_valid = matches_operand_kind(
        i < required_count ? signature.operands[i] : signature.optional_operands[i - required_count], node.operands[i]);
  }
  if (!is_valid) throw_internal_error(fmt::format("a call of `{}` does not match its signature", signature.name));
  return {node.result_dtype, node.shape};
}

/// Combiners that apply the same operation are equal. Any other is equal only to itself.
std::int64_t get_combiner_key(const Combiner& combiner) {
  return combiner.op ? -1 - static_cast<int>(*combiner.op) : static_cast<std::int64_t>(combiner.left.id());
}

ExprType infer_type(const ExprKind& kind) {
  return match(
      kind, [](const Literal& node) { return ExprType{node.value.dtype, {}}; },
      [](const Variable&) -> ExprType { throw_internal_error("a `Variable` node must be constructed through `Var`"); },
      [](const LaunchIndex&) { return ExprType{DType::Int64, {}}; }, [](const Apply& node) { return infer_type(node); },
      [](const Ramp& node) { return ExprType{DType::Int64, {node.extent}}; },
      [](const Slice& node) {
        check_invariant(std::ssize(node.strided_slice.origin) == node.tile.rank(),
                        "a slice's origin does not match the rank of its tile");
        return ExprType{node.tile.dtype(), get_slice_shape(node.strided_slice)};
      },
      [](const Reshape& node) { return ExprType{node.tile.dtype(), node.shape}; },
      [](const Reduce& node) { return infer_type(node); },
      [](const Scan& node) { return ExprType{node.tile.dtype(), node.tile.shape()}; },
      [](const Argsort& node) { return ExprType{DType::Int64, node.tile.shape()}; },
      [](const Matmul& node) { return ExprType{node.acc.dtype(), node.acc.shape()}; },
      [](const Load& node) { return ExprType{node.source.buffer->dtype, get_common_shape(node.source)}; },
      [](const CopyIn& node) {
        return ExprType{node.source.buffer->dtype,
                        node.offsets.empty() ? get_slice_shape(node.source.strided_slice) : node.shape};
      },
      [](const Address& node) { return ExprType{node.access.buffer->dtype, {}}; },
      [](const Call& node) { return infer_type(node); });
}

/// Returns the buffer ids and other fields that distinguish two nodes with the same kind, dtype and operands.
std::vector<std::int64_t> get_node_attributes(const ExprKind& kind) {
  std::vector<std::int64_t> attributes;
  const auto add_source_axes = [&](const StridedSlice& strided_slice) {
    for (const StridedSlice::Axis& axis : strided_slice.axes) attributes.push_back(axis.source_axis.value_or(-1));
  };
  match(
      kind, [&](const LaunchIndex& node) { attributes = {static_cast<int>(node.kind), node.axis}; },
      [&](const Slice& node) { add_source_axes(node.strided_slice); },
      [&](const CopyIn& node) { add_source_axes(node.source.strided_slice); },
      [&](const Reduce& node) {
        attributes.assign(node.axes.begin(), node.axes.end());
        attributes.push_back(get_combiner_key(node.combiner));
      },
      [&](const Scan& node) { attributes = {node.axis, get_combiner_key(node.combiner)}; },
      [&](const Argsort& node) { attributes = {node.axis}; },
      [&](const Matmul& node) { attributes = {node.allow_tf32}; },
      [&](const Call& node) {
        attributes = {static_cast<int>(node.intrinsic)};
        for (const Immediate& immediate : node.immediates)
          attributes.push_back(std::visit([](auto value) { return static_cast<std::int64_t>(value); }, immediate));
      },
      [&](const OneOf<Literal, Variable, Apply, Ramp, Reshape, Load, Address> auto&) {});
  for_each_field<Buffer>(kind,
                         [&](const Buffer& buffer) { attributes.push_back(static_cast<std::int64_t>(buffer->id)); });
  return attributes;
}

template <class T>
int compare_three_way(const T& a, const T& b) {
  return a < b ? -1 : static_cast<int>(b < a);
}

int compare_expr_lists(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  if (a.size() != b.size()) return compare_three_way(a.size(), b.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (const int result = compare_exprs(a[i], b[i])) return result;
  }
  return 0;
}

std::vector<Expr> get_node_operands(const Expr& expr) {
  std::vector<Expr> operands;
  for_each_field<Expr>(expr->kind, [&](const Expr& operand) { operands.push_back(operand); });
  return operands;
}

}  // namespace

std::uint64_t allocate_unique_id() {
  static std::atomic<std::uint64_t> counter;
  return counter.fetch_add(1, std::memory_order_relaxed);
}

Var::Var(std::string name, DType dtype, Shape shape)
    : Expr(std::make_shared<const ExprNode>(
          ExprNode{Variable{std::move(name), allocate_unique_id()}, dtype, std::move(shape)})) {}

Expr make_expr(ExprKind kind) {
  ExprType type = infer_type(kind);
  if (Expr folded_expr = fold_expr(kind, type.shape)) return folded_expr;
  int node_count = 1;
  for_each_field<Expr>(kind,
                       [&](const Expr& operand) { node_count = std::min(node_count + operand->node_count, 1 << 20); });
  return Expr(
      std::make_shared<const ExprNode>(ExprNode{std::move(kind), type.dtype, std::move(type.shape), node_count}));
}

int compare_exprs(const Expr& a, const Expr& b) {
  if (a.get() == b.get()) return 0;
  if (!a || !b) return a ? 1 : -1;
  const auto get_sort_key = [](const Expr& expr) {
    return std::tuple(expr->kind.index(), expr->node_count, expr.dtype());
  };
  if (const int result = compare_three_way(get_sort_key(a), get_sort_key(b))) return result;
  if (const auto* node = a.as<Literal>()) return compare_three_way(node->value.bits, b.as<Literal>()->value.bits);
  if (const auto* node = a.as<Variable>()) return compare_three_way(node->id, b.as<Variable>()->id);
  if (const auto* node = a.as<Apply>()) {
    const auto* other_node = b.as<Apply>();
    return node->op != other_node->op ? compare_three_way(node->op, other_node->op)
                                      : compare_expr_lists(node->operands, other_node->operands);
  }
  if (const int result = compare_three_way(get_node_attributes(a->kind), get_node_attributes(b->kind))) return result;
  return compare_expr_lists(get_node_operands(a), get_node_operands(b));
}

bool are_identical(const std::vector<Expr>& a, const std::vector<Expr>& b) { return compare_expr_lists(a, b) == 0; }

}  // namespace kiln::ir
