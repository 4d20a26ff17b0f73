// Builtins that create and rearrange tiles.
#include <algorithm>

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

Value emit_full(Emitter& out, const Value& extents, const NumericValue& fill_value, const Value& dtype) {
  const Shape shape = to_shape(out, extents);
  const Expr value =
      convert_operand(out, fill_value, dtype.is<None>() ? get_default_dtype(fill_value) : to_dtype(out, dtype));
  if (shape.empty() && !value.is_tile()) {
    // As in NumPy, this is a zero-dimensional array, which is writable, unlike a scalar.
    const View scalar_array = out.allocate_tensor("cell", value.dtype(), {}, false);
    out.write_view(scalar_array, value);
    return scalar_array;
  }
  return NumericValue{value.is_tile() ? broadcast_value(out, value, shape) : splat(out.make_stable(value), shape)};
}

Value emit_arange(Emitter& out, BuiltinArguments args) {
  const bool has_start = !args[1].is<None>();
  const Expr start = has_start ? to_index(out, args[0], "`start`") : index(0);
  const Expr stop = to_index(out, args[has_start ? 1 : 0], "`stop`");
  const Expr step = args[2].is<None>() ? index(1) : to_index(out, args[2], "`step`");
  out.emit_check({~equal(step, index(0)), Message() << "`step` cannot be zero", "zero-step"});
  const bool is_zero_based = is_int(start, 0) && is_int(step, 1) && out.is_nonnegative(stop);
  const Expr extent = is_zero_based ? stop : out.make_stable(compute_trip_count(start, stop, step), "extent");
  out.check_tile_size({extent});
  return NumericValue{
      cast(args[3].is<None>() ? DType::Int64 : to_dtype(out, args[3]), make_expr(Ramp{start, step, extent}))};
}

Value require_numeric(Emitter& out, const Value& value) {
  if (!value.is_numeric()) to_numeric(out, value);
  return value;
}

/// Unwraps `arguments` if it holds one list, so that `f(t, 1, 2)` and `f(t, (1, 2))` are equivalent.
Value unpack_single_list(const Value& arguments) {
  const List* list = arguments.as<List>();
  return list != nullptr && list->items.size() == 1 && list->items[0].is<List>() ? list->items[0] : arguments;
}

Value emit_transpose(Emitter& out, BuiltinArguments args) {
  const Shape shape = get_value_shape(require_numeric(out, args[0]));
  const int rank = static_cast<int>(shape.size());
  const std::vector<Value> permutation = to_items(out, unpack_single_list(args[1]));
  StridedSlice strided_slice = make_full_slice(shape);
  std::ranges::reverse(strided_slice.axes);
  if (permutation.empty()) return apply_strided_slice(args[0], strided_slice);
  strided_slice.axes.clear();
  for (const Value& item : permutation) {
    const int axis = to_axis(out, item, rank);
    if (!has_source_axis(strided_slice, axis)) strided_slice.axes.push_back(make_source_axis(axis, shape[axis]));
  }
  if (permutation.size() != shape.size() || strided_slice.axes.size() != shape.size()) {
    out.throw_error("bad-axis", "a transposition of {} must name each of its axes once", describe_value(args[0]));
  }
  return apply_strided_slice(args[0], strided_slice);
}

/// Returns the reshape as a strided slice if it only inserts and removes axes of extent 1.
std::optional<StridedSlice> match_unit_axis_reshape(const Shape& source_shape, const Shape& target_shape) {
  StridedSlice strided_slice{Shape(source_shape.size(), index(0)), {}};
  int source_axis = 0;
  const auto skip_unit_axes = [&] {
    while (source_axis < std::ssize(source_shape) && is_int(source_shape[source_axis], 1)) ++source_axis;
  };
  for (const Expr& extent : target_shape) {
    skip_unit_axes();
    if (is_int(extent, 1)) {
      strided_slice.axes.push_back(make_broadcast_axis(extent));
    } else if (source_axis < std::ssize(source_shape) && are_identical(source_shape[source_axis], extent)) {
      strided_slice.axes.push_back(make_source_axis(source_axis++, extent));
    } else {
      return std::nullopt;
    }
  }
  skip_unit_axes();
  return source_axis == std::ssize(source_shape) ? std::optional(strided_slice) : std::nullopt;
}

Value emit_reshape(Emitter& out, BuiltinArguments args) {
  const Shape source_shape = get_value_shape(require_numeric(out, args[0]));
  const Expr size = compute_element_count(source_shape);
  Shape shape = to_indices(out, unpack_single_list(args[1]), "an extent");
  const auto inferred_extent = std::ranges::find_if(shape, [](const Expr& extent) { return is_int(extent, -1); });
  if (inferred_extent != shape.end()) {
    *inferred_extent = index(1);
    *inferred_extent = out.make_stable(size / compute_element_count(shape), "extent");
  }
  if (const auto strided_slice = match_unit_axis_reshape(source_shape, shape))
    return apply_strided_slice(args[0], *strided_slice);
  Assert size_check{equal(compute_element_count(shape), size),
                    Message() << "cannot reshape " << size << " elements into (", "shape-mismatch"};
  for (const Expr& extent : shape) {
    // The upper bound keeps the product from wrapping around.
    if (as_int(extent) < 0)
      size_check.condition = size_check.condition & (index(0) <= extent) & (equal(size, index(0)) | (extent <= size));
    size_check.message << (&extent == shape.data() ? "" : ", ") << extent;
  }
  size_check.message << ")";
  out.emit_check(std::move(size_check));
  out.check_tile_size(shape);
  const NumericValue reshaped_value{make_expr(Reshape{to_numeric(out, args[0]).expr, shape})};
  const auto* source_view = args[0].as<View>();
  if (source_view == nullptr || shape.empty()) return reshaped_value;
  return Emitter::make_view(
      out.bind_reference(reshaped_value.expr, *source_view, source_view->name + "_reshaped", false));
}

Value emit_concatenate(Emitter& out, BuiltinArguments args) {
  std::vector<NumericValue> operands;
  for (const Value& item : to_items(out, args[0]))
    operands.push_back(to_numeric(out, item, "an operand of `concatenate`"));
  if (operands.empty()) out.throw_error("wrong-arguments", "`concatenate` needs at least one tile in `tiles`");
  Shape shape = operands[0].expr.shape();
  const int axis = to_axis(out, args[1].is<None>() ? make_python_int(0) : args[1], operands[0].expr.rank());
  ScalarType type = get_scalar_type(operands[0]);
  std::vector<Expr> offsets{index(0)};
  for (const NumericValue& operand : operands) {
    const Shape& operand_shape = operand.expr.shape();
    if (operand_shape.size() != shape.size())
      out.throw_error("wrong-rank", "cannot concatenate {} and {}", describe_value(operands[0]),
                      describe_value(operand));
    for (int other_axis = 0; other_axis < std::ssize(shape); ++other_axis) {
      if (other_axis != axis)
        require_same_extent(out, shape[other_axis], operand_shape[other_axis], shape, operand_shape);
    }
    type = promote_types(out, type, get_scalar_type(operand));
    offsets.push_back(out.make_stable(offsets.back() + operand_shape[axis], "extent"));
  }
  shape[axis] = offsets.back();
  const View result = out.allocate_tensor("joined", type.dtype, shape, false);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    StridedSlice strided_slice = make_full_slice(operands[i].expr.shape());
    strided_slice.origin[axis] = offsets[i];
    out.write_view({result.storage, strided_slice, result.name}, cast(type.dtype, operands[i].expr));
  }
  return result;
}

Value eval_span(Emitter& out, BuiltinArguments args) {
  const Expr step = args[2].is<None>() ? index(1) : to_index(out, args[2], "`step`");
  out.emit_check({~equal(step, index(0)), Message() << "`step` cannot be zero", "zero-step"});
  return Span{to_index(out, args[0], "`start`"), to_shape(out, List{{args[1]}})[0], step};
}

}  // namespace

void add_shape_builtins(BuiltinTable& table) {
  const auto make_fill_builtin = [](double value) {
    return [value](Emitter& out, BuiltinArguments args) {
      return emit_full(out, args[0], make_python_float(value), args[1]);
    };
  };
  table.add_builtin("kiln.zeros(shape, dtype?)", make_fill_builtin(0));
  table.add_builtin("kiln.empty(shape, dtype?)", make_fill_builtin(0));
  table.add_builtin("kiln.ones(shape, dtype?)", make_fill_builtin(1));
  table.add_builtin("kiln.full(shape, fill_value, dtype?)", [](Emitter& out, BuiltinArguments args) {
    return emit_full(out, args[0], to_numeric(out, args[1], "the fill value"), args[2]);
  });
  table.add_builtin("kiln.arange(start, stop?, step?, dtype?)", emit_arange);
  table.add_builtin("kiln.transpose(t, *axes)", emit_transpose);
  table.add_builtin("kiln.reshape(t, *shape)", emit_reshape);
  table.add_builtin("kiln.broadcast_to(t, shape)", [](Emitter& out, BuiltinArguments args) {
    return apply_strided_slice(
        args[0], make_broadcast_slice(out, get_value_shape(require_numeric(out, args[0])), to_shape(out, args[1])));
  });
  table.add_builtin("kiln.concatenate(tiles, axis?)", emit_concatenate);
  table.add_builtin("kiln.span(start, extent, step?)", eval_span);
}

}  // namespace kiln::frontend
