#include "frontend/semantics/conversions.h"

#include <cmath>

#include "frontend/semantics/indexing.h"
#include "ir/build.h"
#include "support/stated_limits.h"

namespace kiln::frontend {

using namespace ir;

NumericValue to_numeric(Emitter& out, const Value& value, std::string_view description) {
  if (const auto* data = value.as<NumericValue>()) return *data;
  if (const auto* view = value.as<View>()) return {out.read_view(*view)};
  out.throw_error("wrong-type", "{} must be a number, a tile or an array, but it is {}{}", description,
                  describe_value(value),
                  value.is<HostObject>() ? " from outside the kernel; pass arrays as arguments" : "");
}

View to_view(Emitter& out, const Value& value, std::string_view description) {
  if (const auto* view = value.as<View>()) return *view;
  if (!to_numeric(out, value, description).expr.is_tile()) {
    out.throw_error("wrong-type", "{} must be an array or a tile, but it is {}", description, describe_value(value));
  }
  return *out.bind_to_name(value, "tile").as<View>();
}

Expr convert_to_dtype(Emitter& out, const NumericValue& data, DType dtype) {
  if (data.exact_value && is_integer(dtype)) return cast(dtype, data.exact_value);
  if (data.wide_integer && !is_integer(dtype)) return constant(dtype, static_cast<double>(*data.wide_integer));
  const auto* literal_node = data.expr.as<Literal>();
  if (data.is_weak && literal_node != nullptr && is_integer(dtype)) {
    const double truncated_value = std::trunc(literal_node->value.to_double());
    const WideInt value = get_constant_integer(data).value_or(
        std::abs(truncated_value) < 0x1p100 ? static_cast<WideInt>(truncated_value) : WideInt{1} << 100);
    if (value < get_min_value(dtype) || value > get_max_value(dtype)) {
      out.throw_error("number-out-of-range", "{} does not fit in {}",
                      data.wide_integer ? fmt::format("{}", value) : to_string(literal_node->value), dtype);
    }
  }
  return cast(dtype, data.expr);
}

Expr convert_operand(Emitter& out, const NumericValue& data, DType dtype, const std::string& target_description) {
  const bool is_narrowing =
      data.is_weak && data.expr.dtype() == DType::Int64 && is_integer(dtype) && dtype != DType::Int64;
  if (!is_narrowing || data.expr.as<Literal>() != nullptr) return convert_to_dtype(out, data, dtype);
  const Expr value = out.make_stable(data.expr);
  const auto make_bound = [](WideInt limit) { return index(static_cast<std::int64_t>(limit)); };
  const Expr is_at_least_min = out.is_nonnegative(value) ? boolean(true) : make_bound(get_min_value(dtype)) <= value;
  out.emit_check(
      {dtype == DType::UInt64 ? is_at_least_min : is_at_least_min & (value <= make_bound(get_max_value(dtype))),
       Message() << "the Python int " << value << fmt::format(" does not fit in {}{}", target_description, dtype),
       "number-out-of-range"});
  return cast(dtype, value);
}

DType get_default_dtype(const NumericValue& data) {
  if (data.wide_integer) return DType::UInt64;
  return data.is_weak && is_float(data.expr.dtype()) ? DType::Float32 : data.expr.dtype();
}

Expr to_index(Emitter& out, const Value& value, std::string_view description) {
  if (!value.is_numeric() || !get_value_shape(value).empty() || is_float(get_value_dtype(value))) {
    const bool is_floating_point = value.is_numeric() && is_float(get_value_dtype(value));
    out.throw_error("wrong-type", "{} must be an integer, but it is {}{}", description, describe_value(value),
                    is_floating_point ? "; use `//` or `int(...)`" : "");
  }
  return out.make_stable(convert_to_dtype(out, to_numeric(out, value), DType::Int64), "index");
}

std::int64_t to_static_int(Emitter& out, const Value& value, std::string_view description) {
  if (const auto constant_value = as_int(to_index(out, value, description))) return *constant_value;
  out.throw_error("not-constant", "{} must be known at compile time; pass it as a `kiln.ConstExpr` parameter",
                  description);
}

Expr to_condition(Emitter& out, const Value& value) {
  if (const auto* list = value.as<List>()) return boolean(!list->items.empty());
  if (const auto* text = value.as<std::string>()) return boolean(!text->empty());
  if (value.is<HostObject>() || value.is<Iterable>())
    out.throw_error("wrong-type", "{} cannot be a condition", describe_value(value));
  if (!value.is_numeric()) return boolean(!value.is<None>());
  NumericValue data = to_numeric(out, value);
  if (data.expr.is_tile() && get_static_size(data.expr.shape()) != 1) {
    out.throw_error(
        "ambiguous-truth",
        "the truth value of {} is ambiguous; use `kiln.where`, `&` and `|` element-wise, or `kiln.any` or `kiln.all`",
        describe_value(value));
  }
  data.expr = make_expr(Slice{data.expr, StridedSlice{Shape(data.expr.rank(), index(0)), {}}});
  return convert_to_dtype(out, data, DType::Bool);
}

bool to_static_bool(Emitter& out, const Value& value, std::string_view description) {
  return to_static_int(out, NumericValue{to_condition(out, value)}, description) != 0;
}

std::vector<Expr> to_indices(Emitter& out, const Value& value, std::string_view description) {
  std::vector<Expr> indices;
  for (const Value& item : value.is<List>() ? value.as<List>()->items : std::vector{value}) {
    indices.push_back(to_index(out, item, description));
  }
  return indices;
}

Shape to_shape(Emitter& out, const Value& value) {
  Shape shape = to_indices(out, value, "an extent");
  for (const Expr& extent : shape) {
    if (out.is_nonnegative(extent)) continue;
    out.emit_check({index(0) <= extent, Message() << "the extent " << extent << " is negative", "negative-extent"});
  }
  out.check_tile_size(shape);
  return shape;
}

DType to_dtype(Emitter& out, const Value& value) {
  if (const auto* dtype = value.as<DType>()) return *dtype;
  std::string name = value.is<std::string>() ? *value.as<std::string>() : "";
  if (const auto* symbol = value.as<Symbol>()) name = symbol->path;
  if (const auto dtype = parse_dtype(name == "int" || name == "float" ? name + "64" : name)) return *dtype;
  out.throw_error("unknown-dtype",
                  "{} is not a dtype; use bool, int8 to int64, uint8 to uint64, float16, bfloat16, float32 or float64",
                  describe_value(value));
}

int to_axis(Emitter& out, const Value& value, int rank) {
  const std::int64_t axis = to_static_int(out, value, "the axis");
  if (axis < -rank || axis >= rank) {
    out.throw_error("bad-axis", "axis {} is out of range for an array with {}", axis,
                    format_count(rank, "axis", "axes"));
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Iterable to_iteration(Emitter& out, const Value& value) {
  if (const auto* iteration = value.as<Iterable>()) return *iteration;
  if (!value.is_numeric() || get_value_shape(value).empty())
    out.throw_error("wrong-type", "cannot iterate over {}", describe_value(value));
  const View view = to_view(out, value, "");
  return {index(0), view.strided_slice.axes[0].extent, index(1),
          [&out, view](const Expr& position) { return eval_subscript(out, view, make_python_int(position)); }};
}

std::int64_t count_items(std::span<const Value> items) {
  std::int64_t count = std::ssize(items);
  for (const Value& item : items) count += item.is<List>() ? count_items(item.as<List>()->items) : 0;
  return count;
}

void check_list_size(const Emitter& out, WideInt item_count, WideInt nested_item_count) {
  if (item_count > limits::max_sequence_items || nested_item_count > limits::max_nested_items)
    out.throw_error("kernel-too-large", "a list may have at most {} items, or {} including the items of nested lists",
                    limits::max_sequence_items, limits::max_nested_items);
}

std::vector<Value> to_items(Emitter& out, const Value& value) {
  if (const auto* list = value.as<List>()) return list->items;
  const Iterable iteration = to_iteration(out, value);
  const std::int64_t count =
      to_static_int(out, make_python_int(compute_trip_count(iteration.begin, iteration.end, iteration.step)),
                    "the number of items to unroll");
  check_list_size(out, count, count);
  std::vector<Value> items;
  for (std::int64_t i = 0; i < count; ++i)
    items.push_back(iteration.get_item(iteration.begin + index(i) * iteration.step));
  return items;
}

void append_text(Emitter& out, Message& message, const Value& value) {
  if (const auto* list = value.as<List>()) {
    message << "(";
    for (const Value& item : list->items)
      append_text(out, &item == list->items.data() ? message : message << ", ", item);
    message << (list->items.size() == 1 ? ",)" : ")");
  } else if (const auto* nested_message = value.as<Message>()) {
    message << nested_message->fragments[0];
    for (std::size_t i = 0; i < nested_message->values.size(); ++i)
      message << nested_message->values[i] << nested_message->fragments[i + 1];
  } else if (value.is_numeric()) {
    const NumericValue data = to_numeric(out, value);
    if (const auto* literal_node = data.expr.as<Literal>()) {
      message << (data.wide_integer ? fmt::format("{}", *data.wide_integer) : to_string(literal_node->value));
    } else {
      message << data.expr;
    }
  } else if (value.is<std::string>() || value.is<DType>()) {
    message << (value.is<DType>() ? get_dtype_name(*value.as<DType>()) : *value.as<std::string>());
  } else {
    message << describe_value(value);
  }
}

}  // namespace kiln::frontend
