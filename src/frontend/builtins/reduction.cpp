// Operations that combine many elements: reductions, scans, sorting and matmuls.
#include <algorithm>
#include <numeric>

#include "frontend/builtins/builtins.h"
#include "frontend/builtins/table.h"
#include "frontend/semantics/arithmetic.h"
#include "frontend/semantics/broadcasting.h"
#include "frontend/semantics/conversions.h"
#include "frontend/semantics/indexing.h"
#include "ir/build.h"
#include "ir/strided_slice.h"

namespace kiln::frontend {
namespace {

using namespace ir;

Expr to_tile(Emitter& out, const Value& value) {
  const NumericValue data = to_numeric(out, value);
  return convert_to_dtype(out, data, get_default_dtype(data));
}

/// Returns the result dtype of a sum or product of `dtype` elements, unless `requested_dtype` overrides it.
DType get_sum_dtype(Emitter& out, DType dtype, const Value& requested_dtype) {
  if (!requested_dtype.is<None>()) return to_dtype(out, requested_dtype);
  if (is_float(dtype)) return dtype;
  return is_unsigned(dtype) ? DType::UInt64 : DType::Int64;
}

/// Casts `tile` to `result_dtype`, and then to the dtype in which that is accumulated.
Expr cast_for_accumulation(const Expr& tile, DType result_dtype) {
  if (result_dtype == DType::Bool) return cast(DType::Int64, cast(result_dtype, tile));
  return cast(is_half(result_dtype) ? DType::Float32 : result_dtype, cast(result_dtype, tile));
}

std::vector<int> to_axes(Emitter& out, const Value& value, int rank) {
  std::vector<int> axes(value.is<None>() ? rank : 0);
  std::iota(axes.begin(), axes.end(), 0);
  if (value.is<None>()) return axes;
  for (const Value& item : value.is<List>() ? value.as<List>()->items : std::vector{value})
    axes.push_back(to_axis(out, item, rank));
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) out.throw_error("bad-axis", "`axis` contains a duplicate");
  return axes;
}

Value emit_reduce(Emitter& out, BuiltinArguments args, Op op) {
  Expr tile = to_tile(out, args[0]);
  const std::vector<int> axes = to_axes(out, args[1], tile.rank());
  DType result_dtype = op == Op::And || op == Op::Or ? DType::Bool : tile.dtype();
  if (op == Op::Add || op == Op::Mul) {
    result_dtype = get_sum_dtype(out, result_dtype, args[3]);
    tile = cast_for_accumulation(tile, result_dtype);
  } else {
    tile = cast(is_half(result_dtype) ? DType::Float32 : result_dtype, tile);
    if (result_dtype == DType::Bool) op = op == Op::Min || op == Op::And ? Op::And : Op::Or;
  }
  const Expr reduced_value = cast(result_dtype, ir::reduce(op, tile, axes));
  if (!to_static_bool(out, args[2], "`keepdims`")) return NumericValue{reduced_value};
  StridedSlice strided_slice = make_full_slice(reduced_value.shape());
  for (const int axis : axes)
    strided_slice.axes.insert(strided_slice.axes.begin() + axis, make_broadcast_axis(index(1)));
  return NumericValue{make_expr(Slice{reduced_value, strided_slice})};
}

Value emit_cumsum(Emitter& out, BuiltinArguments args) {
  const bool is_flattened = args[1].is<None>();
  const Expr tile =
      to_tile(out, is_flattened ? call_builtin(out, "kiln.reshape", {{args[0], make_python_int(-1)}, {}}) : args[0]);
  const DType result_dtype = get_sum_dtype(out, tile.dtype(), args[2]);
  return NumericValue{cast(result_dtype, scan(Op::Add, cast_for_accumulation(tile, result_dtype),
                                              is_flattened ? 0 : to_axis(out, args[1], tile.rank())))};
}

Value emit_argsort(Emitter& out, BuiltinArguments args) {
  const Expr tile = to_tile(out, args[0]);
  const int axis = to_axis(out, args[1].is<None>() ? make_python_int(-1) : args[1], tile.rank());
  return NumericValue{make_expr(Argsort{cast(is_half(tile.dtype()) ? DType::Float32 : tile.dtype(), tile), axis})};
}

Expr insert_unit_axis(const Expr& tile, int axis) {
  StridedSlice strided_slice = make_full_slice(tile.shape());
  strided_slice.axes.insert(strided_slice.axes.begin() + axis, make_broadcast_axis(index(1)));
  return make_expr(Slice{tile, strided_slice});
}

Shape append_matrix_axes(Shape batch_shape, const Expr& row_count, const Expr& column_count) {
  batch_shape.insert(batch_shape.end(), {row_count, column_count});
  return batch_shape;
}

bool allows_tf32(const Emitter& out, const Value& precision) {
  const std::string name = precision.is<std::string>() ? *precision.as<std::string>() : "";
  if (!precision.is<None>() && name != "ieee" && name != "tf32") {
    out.throw_error("wrong-arguments", R"(`precision` must be "ieee" or "tf32", but it is {})",
                    describe_value(precision));
  }
  return name == "tf32";
}

Value emit_matmul(Emitter& out, BuiltinArguments args) {
  const Expr left = to_tile(out, args[0]);
  const Expr right = to_tile(out, args[1]);
  if (!left.is_tile() || !right.is_tile()) out.throw_error("wrong-rank", "`@` does not take scalars; use `*`");
  const Expr a = left.rank() == 1 ? insert_unit_axis(left, 0) : left;
  const Expr b = right.rank() == 1 ? insert_unit_axis(right, 1) : right;
  const Expr& inner_extent = a.shape().back();
  require_same_extent(out, inner_extent, b.shape().end()[-2], left.shape(), right.shape());
  const Shape batch_shape =
      broadcast_shapes(out, {a.shape().begin(), a.shape().end() - 2}, {b.shape().begin(), b.shape().end() - 2});
  const Shape shape = append_matrix_axes(batch_shape, a.shape().end()[-2], b.shape().back());
  out.check_tile_size(shape);

  // A vector operand contributes no axis to the result.
  StridedSlice result_slice = make_full_slice(shape);
  if (left.rank() == 1) result_slice.axes.erase(result_slice.axes.end() - 2);
  if (right.rank() == 1) result_slice.axes.pop_back();

  const DType operand_dtype = promote_types(out, {a.dtype()}, {b.dtype()}).dtype;
  DType result_dtype = operand_dtype;
  if (get_dtype_size(operand_dtype) < 4 && operand_dtype != DType::Bool)
    result_dtype = is_float(operand_dtype) ? DType::Float32 : DType::Int32;
  Expr acc = constant(result_dtype, 0);
  if (!args[2].is<None>()) {
    const NumericValue initial_value = to_numeric(out, args[2], "`acc`");
    if (!initial_value.is_weak) result_dtype = initial_value.expr.dtype();
    if (!can_update_in_place(result_dtype, operand_dtype))
      out.throw_error("wrong-type", "a matmul of {} operands cannot be added to an `acc` of {}", operand_dtype,
                      result_dtype);
    acc = broadcast_value(out, convert_to_dtype(out, initial_value, result_dtype), get_slice_shape(result_slice));
    if (acc.is_tile() && right.rank() == 1) acc = insert_unit_axis(acc, acc.rank());
    if (acc.is_tile() && left.rank() == 1) acc = insert_unit_axis(acc, acc.rank() - 1);
  }
  acc = cast_for_accumulation(acc, result_dtype);
  if (left.rank() == 1 && right.rank() == 1) {
    std::ignore = allows_tf32(out, args[3]);
    const auto widen_vector = [&](const Expr& vector) { return cast(acc.dtype(), cast(operand_dtype, vector)); };
    const Expr dot_product =
        ir::reduce(Op::Add, widen_vector(left) * broadcast_value(out, widen_vector(right), left.shape()), {0});
    const Expr initial_sum = acc.is_tile() ? make_expr(Slice{acc, result_slice}) : acc;
    return NumericValue{cast(result_dtype, args[2].is<None>() ? dot_product : initial_sum + dot_product)};
  }
  const Expr matmul_result = make_expr(Matmul{
      broadcast_value(out, cast(operand_dtype, a), append_matrix_axes(batch_shape, shape.end()[-2], inner_extent)),
      broadcast_value(out, cast(operand_dtype, b), append_matrix_axes(batch_shape, b.shape().end()[-2], shape.back())),
      acc.is_tile() ? acc : splat(acc, shape), allows_tf32(out, args[3])});
  return NumericValue{make_expr(Slice{cast(result_dtype, matmul_result), result_slice})};
}

}  // namespace

void add_reduction_builtins(BuiltinTable& table) {
  const auto add_reduction = [&](std::string_view signature, Op op) {
    table.add_builtin(signature, [op](Emitter& out, BuiltinArguments args) { return emit_reduce(out, args, op); });
  };
  add_reduction("kiln.sum(t, axis?, keepdims?, dtype?)", Op::Add);
  add_reduction("kiln.prod(t, axis?, keepdims?, dtype?)", Op::Mul);
  add_reduction("kiln.max(t, axis?, keepdims?)", Op::Max);
  add_reduction("kiln.min(t, axis?, keepdims?)", Op::Min);
  add_reduction("kiln.any(t, axis?, keepdims?)", Op::Or);
  add_reduction("kiln.all(t, axis?, keepdims?)", Op::And);
  table.add_builtin("kiln.cumsum(t, axis?, dtype?)", emit_cumsum);
  table.add_builtin("kiln.argsort(t, axis?)", emit_argsort);
  table.add_builtin("kiln.matmul(a, b, acc?, precision?)", emit_matmul);
}

}  // namespace kiln::frontend
