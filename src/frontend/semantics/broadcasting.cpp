#include "frontend/semantics/broadcasting.h"

#include "ir/build.h"
#include "ir/strided_slice.h"

namespace kiln::frontend {
namespace {

using namespace ir;

void append_shape(Message& message, const Shape& shape) {
  message << "(";
  for (std::size_t axis = 0; axis < shape.size(); ++axis) message << (axis > 0 ? ", " : "") << shape[axis];
  message << (shape.size() == 1 ? ",)" : ")");
}

/// Returns whether `extent` is a unit extent that is broadcast to `other_extent`.
bool is_broadcast_extent(Emitter& out, const Expr& extent, const Expr& other_extent) {
  if (are_identical(extent, other_extent)) return false;
  const auto is_unit = [&](const Expr& candidate) {
    return out.unit_slice_extents.contains(candidate) || out.is_unit_in_arguments(candidate);
  };
  return is_int(extent, 1) || (is_unit(extent) && !is_int(other_extent, 1) && !is_unit(other_extent));
}

}  // namespace

void require_same_extent(Emitter& out, const Expr& x, const Expr& y, const Shape& a, const Shape& b,
                         const std::string& detail) {
  if (are_identical(x, y)) return;
  Assert check{equal(x, y), Message() << "shapes ", "shape-mismatch"};
  append_shape(check.message, a);
  append_shape(check.message << " and ", b);
  check.message << " do not match" + detail;
  out.emit_check(std::move(check));
}

Shape broadcast_shapes(Emitter& out, const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  for (std::size_t reverse_axis = 1; reverse_axis <= std::min(a.size(), b.size()); ++reverse_axis) {
    const Expr& x = a[a.size() - reverse_axis];
    const Expr& y = b[b.size() - reverse_axis];
    Expr& extent = shape[shape.size() - reverse_axis];
    if (is_int(y, 1) || (!is_int(x, 1) && is_broadcast_extent(out, y, x))) {
      extent = x;
    } else if (is_broadcast_extent(out, x, y)) {
      extent = y;
    } else {
      if (as_int(x) && as_int(y)) require_same_extent(out, x, y, a, b);
      // Choose by a fixed order, so that tiles over the same arrays get the same extent and their loops can fuse.
      extent = compare_exprs(x, y) <= 0 ? x : y;
    }
  }
  out.check_tile_size(shape);
  return shape;
}

StridedSlice make_broadcast_slice(Emitter& out, const Shape& source_shape, const Shape& target_shape) {
  StridedSlice strided_slice{Shape(source_shape.size(), index(0)), {}};
  const auto extra_axis_count = std::ssize(source_shape) - std::ssize(target_shape);
  for (int axis = 0; axis < extra_axis_count; ++axis)
    require_same_extent(out, source_shape[axis], index(1), source_shape, target_shape);
  for (int axis = 0; axis < std::ssize(target_shape); ++axis) {
    const int source_axis = axis + static_cast<int>(extra_axis_count);
    const bool is_broadcast =
        source_axis < 0 || is_broadcast_extent(out, source_shape[source_axis], target_shape[axis]);
    if (source_axis >= 0 && !(is_broadcast && is_int(source_shape[source_axis], 1))) {
      const Expr required_extent = out.unit_slice_extents.contains(source_shape[source_axis])
                                       ? max(min(target_shape[axis], index(1)), source_shape[source_axis])
                                       : index(1);
      const bool is_assumed = is_broadcast && !out.unit_slice_extents.contains(source_shape[source_axis]);
      require_same_extent(out, source_shape[source_axis], is_broadcast ? required_extent : target_shape[axis],
                          source_shape, target_shape,
                          is_assumed ? "; the kernel was specialised to broadcast an axis of extent 1" : "");
    }
    strided_slice.axes.push_back(is_broadcast ? make_broadcast_axis(target_shape[axis])
                                              : make_source_axis(source_axis, target_shape[axis]));
  }
  return strided_slice;
}

Expr broadcast_value(Emitter& out, const Expr& value, const Shape& shape) {
  return value.is_tile() ? make_expr(Slice{value, make_broadcast_slice(out, value.shape(), shape)}) : value;
}

Shape broadcast_operands(Emitter& out, const std::vector<Expr*>& values) {
  Shape shape;
  for (const Expr* value : values) {
    if (*value) shape = broadcast_shapes(out, shape, value->shape());
  }
  for (Expr* value : values) {
    if (*value) *value = broadcast_value(out, *value, shape);
  }
  return shape;
}

}  // namespace kiln::frontend
