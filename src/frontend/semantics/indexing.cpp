#include "frontend/semantics/indexing.h"

#include <algorithm>

#include "frontend/semantics/arithmetic.h"
#include "frontend/semantics/broadcasting.h"
#include "frontend/semantics/conversions.h"
#include "ir/build.h"
#include "ir/strided_slice.h"

namespace kiln::frontend {
namespace {

using namespace ir;

struct AxisRange {
  Expr start, extent, step;
};

/// Clamps `slice` to an axis of extent `size`, as Python's `slice.indices` does.
AxisRange clamp_slice(Emitter& out, const SliceBounds& slice, const Expr& size) {
  const Expr step = slice.step ? slice.step : index(1);
  out.emit_check({~equal(step, index(0)), Message() << "a slice's step cannot be zero", "zero-step"});
  if (!slice.start && !slice.stop && is_int(step, 1)) return {index(0), size, step};
  if (!slice.start && !slice.stop && is_int(step, -1)) return {size - index(1), size, step};
  const Expr is_forward = index(0) < step;
  const Expr min_bound = select(is_forward, index(0), index(-1));
  const Expr max_bound = size + min_bound;
  const auto clamp_bound = [&](const Expr& bound, const std::string& name) {
    if (is_int(bound, 0) && is_int(min_bound, 0)) return bound;
    const Expr clamped_bound = min(bound, max_bound);
    return out.make_stable(out.is_nonnegative(bound)
                               ? clamped_bound
                               : select(bound < index(0), max(bound + size, min_bound), clamped_bound),
                           name);
  };
  const Expr start = slice.start ? clamp_bound(slice.start, "start") : select(is_forward, min_bound, max_bound);
  const Expr stop = slice.stop ? clamp_bound(slice.stop, "stop") : select(is_forward, max_bound, min_bound);
  const Expr extent =
      is_int(start, 0) && is_int(step, 1) ? stop : out.make_stable(compute_trip_count(start, stop, step), "extent");
  out.record_nonnegative(extent);
  const Expr unclamped_start = slice.start ? slice.start : index(0);
  const bool is_unit_slice = slice.stop ? is_int(slice.stop - unclamped_start, 1) : is_int(unclamped_start, -1);
  if (is_unit_slice && is_int(step, 1) && !as_int(extent)) out.unit_slice_extents.insert(extent);
  return {start, extent, step};
}

AxisRange check_span(Emitter& out, const Span& span, const Expr& size, const std::string& name, int axis) {
  // Divide instead of multiplying, because the last index of a very large span could wrap around into range.
  const Expr max_step_count =
      select(index(0) < span.step, size - index(1) - span.start, span.start) / apply(Op::Abs, {span.step});
  const Expr in_bounds = (index(0) <= span.start) & (span.start < size) & (span.extent - index(1) <= max_step_count);
  out.emit_check({equal(span.extent, index(0)) | in_bounds,
                  Message() << "a span of " << span.extent << " from index " << span.start
                            << fmt::format(" is out of range for axis {} of `{}`, whose extent is ", axis, name)
                            << size,
                  "index-out-of-range"});
  return {span.start, span.extent, span.step};
}

/// Returns whether the bounds check of an IR access already covers an index along `axis` of `view`.
bool is_checked_by_access(const View& view, int axis) {
  const StridedSlice::Axis& view_axis = view.strided_slice.axes[axis];
  return view.storage->buffer && view_axis.source_axis &&
         is_int(view.strided_slice.origin[*view_axis.source_axis], 0) && is_int(view_axis.step, 1) &&
         are_identical(view_axis.extent, view.storage->shape[*view_axis.source_axis]) &&
         (view_axis.source_axis == axis || view.name == view.storage->name);
}

/// A subscript, decomposed into basic and advanced indices.
struct ParsedSubscript {
  StridedSlice strided_slice;  ///< The integers and slices. An axis that a tile indexes is selected entirely.
  bool has_ellipsis = false;
  std::vector<std::pair<int, Expr>> index_tiles;  ///< Pairs of an axis of `strided_slice` and its index tile.
};

std::vector<Value> expand_key(const Emitter& out, const Value& tensor, const Value& key) {
  std::vector<Value> items = key.is<List>() ? key.as<List>()->items : std::vector{key};
  const auto rank = std::ssize(get_value_shape(tensor));
  const auto index_count =
      std::ranges::count_if(items, [](const Value& item) { return !item.is<None>() && !item.is<Ellipsis>(); });
  if (index_count > rank) {
    out.throw_error("too-many-indices", "too many indices: got {} for {}{}",
                    format_count(index_count, "index", "indices"),
                    tensor.is<View>() ? fmt::format("`{}`, ", tensor.as<View>()->name) : "", describe_value(tensor));
  }
  auto ellipsis_it = std::ranges::find_if(items, &Value::is<Ellipsis>);
  if (ellipsis_it != items.end()) ellipsis_it = items.erase(ellipsis_it);
  items.insert(ellipsis_it, rank - index_count, SliceBounds{});
  if (std::ranges::any_of(items, &Value::is<Ellipsis>))
    out.throw_error("wrong-type", "a subscript may have only one `...`");
  return items;
}

ParsedSubscript parse_subscript_key(Emitter& out, const Value& tensor, const Value& key) {
  const View* view = tensor.as<View>();
  const std::string name = view != nullptr ? view->name : "the tile";
  const Shape shape = get_value_shape(tensor);
  const std::vector<Value> items = expand_key(out, tensor, key);
  const bool is_advanced =
      std::ranges::any_of(items, [](const Value& item) { return item.is_numeric() && !get_value_shape(item).empty(); });
  ParsedSubscript parsed_subscript;
  parsed_subscript.has_ellipsis = key.is<Ellipsis>();
  StridedSlice& strided_slice = parsed_subscript.strided_slice;
  for (const Value& item : items) {
    const int axis = static_cast<int>(strided_slice.origin.size());
    if (item.is<None>()) {
      strided_slice.axes.push_back(make_broadcast_axis(index(1)));
    } else if (item.is<SliceBounds>() || item.is<Span>()) {
      const AxisRange axis_range = item.is<SliceBounds>() ? clamp_slice(out, *item.as<SliceBounds>(), shape[axis])
                                                          : check_span(out, *item.as<Span>(), shape[axis], name, axis);
      strided_slice.origin.push_back(axis_range.start);
      strided_slice.axes.push_back({axis, axis_range.step, axis_range.extent});
    } else if (is_advanced) {
      parsed_subscript.index_tiles.emplace_back(strided_slice.axes.size(), to_element_index(out, item, shape[axis]));
      strided_slice.origin.push_back(index(0));
      strided_slice.axes.push_back(make_source_axis(axis, shape[axis]));
    } else {
      const Expr position = to_element_index(out, item, shape[axis]);
      if (view == nullptr || !is_checked_by_access(*view, axis))
        out.emit_check(make_bounds_check(position, shape[axis], {}, name, axis));
      strided_slice.origin.push_back(position);
    }
  }
  out.check_tile_size(Shape(strided_slice.axes.size(), index(1)));
  return parsed_subscript;
}

/// As in NumPy, the axes of the index tiles replace the indexed axes if those are adjacent, and otherwise come first.
std::pair<Access, Shape> make_advanced_access(Emitter& out, const View& view, ParsedSubscript parsed_subscript,
                                              bool is_write) {
  const View sliced_view{view.storage, compose_slices(view.strided_slice, parsed_subscript.strided_slice), view.name};
  std::vector<Expr*> tiles;
  for (auto& [axis, tile] : parsed_subscript.index_tiles) tiles.push_back(&tile);
  const Shape index_shape = broadcast_operands(out, tiles);
  const int first_indexed_axis = parsed_subscript.index_tiles.front().first;
  const int insertion_axis =
      parsed_subscript.index_tiles.back().first - first_indexed_axis + 1 == std::ssize(tiles) ? first_indexed_axis : 0;

  std::vector<Expr> indices(sliced_view.strided_slice.axes.size());
  for (const auto& [axis, tile] : parsed_subscript.index_tiles) indices[axis] = tile;
  Shape shape;
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    if (!indices[axis]) shape.push_back(sliced_view.strided_slice.axes[axis].extent);
  }
  shape.insert(shape.begin() + insertion_axis, index_shape.begin(), index_shape.end());
  out.check_tile_size(shape);

  StridedSlice index_broadcast{Shape(index_shape.size(), index(0)), {}};
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_index_axis = axis >= insertion_axis && axis < insertion_axis + std::ssize(index_shape);
    index_broadcast.axes.push_back(is_index_axis ? make_source_axis(axis - insertion_axis, shape[axis])
                                                 : make_broadcast_axis(shape[axis]));
  }
  int sliced_axis_count = 0;
  for (Expr& index_expr : indices) {
    if (!index_expr) {
      index_expr = make_index_tile(shape, sliced_axis_count < insertion_axis
                                              ? sliced_axis_count
                                              : sliced_axis_count + static_cast<int>(index_shape.size()));
      ++sliced_axis_count;
    } else if (index_expr.is_tile()) {
      index_expr = make_expr(Slice{index_expr, index_broadcast});
    }
  }
  return {make_view_access(out, sliced_view, std::move(indices), {}, shape, is_write), shape};
}

Value slice_list(Emitter& out, const List& list, const SliceBounds& slice) {
  const AxisRange axis_range = clamp_slice(out, slice, index(std::ssize(list.items)));
  const auto to_constant_bound = [&](const Expr& bound) {
    return to_static_int(out, make_python_int(bound), "a slice of a list");
  };
  List sublist{.is_mutable = list.is_mutable};
  for (std::int64_t i = 0; i < to_constant_bound(axis_range.extent); ++i) {
    sublist.items.push_back(list.items[to_constant_bound(axis_range.start) + (i * to_constant_bound(axis_range.step))]);
  }
  return sublist;
}

Value subscript_list(Emitter& out, const List& list, const Value& key) {
  if (const auto* slice = key.as<SliceBounds>()) return slice_list(out, list, *slice);
  const Expr size = index(std::ssize(list.items));
  const Expr position = to_element_index(out, make_python_int(to_index(out, key, "an index into a list")), size);
  out.emit_check({list.items.empty() ? boolean(false) : (index(0) <= position) & (position < size),
                  Message() << "index " << position << " is out of range for a list of length " << size,
                  "index-out-of-range"});
  if (const auto constant_index = as_int(position)) return list.items[*constant_index];
  std::optional<NumericValue> selected_item;
  for (std::int64_t i = 0; i < std::ssize(list.items); ++i) {
    const NumericValue item = to_numeric(out, list.items[i], "an item of a list that is indexed at run time");
    selected_item = selected_item ? emit_where(out, {equal(position, index(i))}, item, *selected_item) : item;
  }
  return selected_item.value_or(NumericValue());
}

}  // namespace

Expr make_index_tile(const Shape& shape, int axis) {
  StridedSlice strided_slice{{index(0)}, {}};
  for (int i = 0; i < std::ssize(shape); ++i)
    strided_slice.axes.push_back(i == axis ? make_source_axis(0, shape[i]) : make_broadcast_axis(shape[i]));
  return make_expr(Slice{make_expr(Ramp{index(0), index(1), shape[axis]}), strided_slice});
}

Expr to_element_index(Emitter& out, const Value& value, const Expr& extent) {
  if (value.is_numeric() && get_value_dtype(value) == DType::Bool && !to_numeric(out, value).is_weak) {
    out.throw_error("wrong-type", "a mask cannot be an index; use `kiln.where`, or `mask=` of `gather` and `scatter`");
  }
  if (value.is_numeric() && !get_value_shape(value).empty() && is_integer(get_value_dtype(value))) {
    return cast(DType::Int64, to_numeric(out, value).expr);
  }
  const Expr position = to_index(out, value, "an index");
  const auto constant_index = as_int(position);
  const bool is_from_end = constant_index && *constant_index < 0 && get_value_dtype(value) != DType::UInt64;
  if (is_from_end && as_int(extent) && as_int(extent + position) < 0) {
    out.throw_error("index-out-of-range", "index {} is out of range for an axis whose extent is {}", *constant_index,
                    *as_int(extent));
  }
  return is_from_end ? extent + position : position;
}

Value apply_strided_slice(const Value& tensor, const StridedSlice& strided_slice) {
  if (const auto* view = tensor.as<View>())
    return View{view->storage, compose_slices(view->strided_slice, strided_slice), view->name};
  const NumericValue& data = *tensor.as<NumericValue>();
  return NumericValue{make_expr(Slice{cast(get_default_dtype(data), data.expr), strided_slice})};
}

Access make_view_access(Emitter& out, const View& view, std::vector<Expr> indices, Expr mask, const Shape& shape,
                        bool is_write) {
  const Buffer& buffer = out.get_buffer(view, is_write);
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    if (is_checked_by_access(view, axis)) continue;
    indices[axis] = out.bind_to_variable(indices[axis], "index");
    if (mask) mask = out.bind_to_variable(mask, "mask");
    out.emit_check(make_bounds_check(indices[axis], view.strided_slice.axes[axis].extent, mask, view.name, axis));
  }
  Access access{buffer, compute_source_indices(view.strided_slice, indices), mask, out.loc};
  if (!shape.empty() && std::ranges::none_of(access.indices, &Expr::is_tile) && !(mask && mask.is_tile())) {
    access.mask = splat(mask ? mask : boolean(true), shape);
  }
  return access;
}

Value eval_subscript(Emitter& out, const Value& object, const Value& key) {
  if (const auto* list = object.as<List>()) return subscript_list(out, *list, key);
  if (!object.is_numeric()) to_numeric(out, object, "the indexed value");
  ParsedSubscript parsed_subscript = parse_subscript_key(out, object, key);
  if (!parsed_subscript.index_tiles.empty()) {
    Access access =
        make_advanced_access(out, to_view(out, object, "the indexed value"), std::move(parsed_subscript), false).first;
    const Expr masked_value = access.mask ? constant(access.buffer->dtype, 0) : Expr();
    return NumericValue{make_expr(Load{std::move(access), masked_value})};
  }
  const Value sliced_view = apply_strided_slice(object, parsed_subscript.strided_slice);
  return parsed_subscript.strided_slice.axes.empty() && !parsed_subscript.has_ellipsis ? to_numeric(out, sliced_view)
                                                                                       : sliced_view;
}

void assign_subscript(Emitter& out, const Value& object, const Value& key, const Value& value) {
  const auto* view = object.as<View>();
  if (view == nullptr) {
    out.throw_error("not-writable", "cannot assign into {}; only arrays and named tiles can be changed",
                    describe_value(object));
  }
  const Expr source = convert_to_dtype(out, to_numeric(out, value, "the stored value"), view->storage->dtype());
  ParsedSubscript parsed_subscript = parse_subscript_key(out, object, key);
  if (parsed_subscript.index_tiles.empty()) {
    const View sliced_view{view->storage, compose_slices(view->strided_slice, parsed_subscript.strided_slice),
                           view->name};
    out.write_view(sliced_view, broadcast_value(out, source, get_slice_shape(sliced_view.strided_slice)));
    return;
  }
  auto [access, shape] = make_advanced_access(out, *view, std::move(parsed_subscript), true);
  out.emit_stmt(Store{std::move(access), broadcast_value(out, source, shape)});
}

}  // namespace kiln::frontend
