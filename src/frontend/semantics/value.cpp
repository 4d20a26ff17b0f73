#include "frontend/semantics/value.h"

#include "frontend/semantics/definition.h"
#include "ir/build.h"
#include "ir/printer.h"
#include "ir/strided_slice.h"
#include "support/overloaded.h"
#include "support/text.h"

namespace kiln::frontend {
namespace {

std::string format_with_article(DType dtype) { return fmt::format("{} {}", is_signed(dtype) ? "an" : "a", dtype); }

std::string describe_numeric(const NumericValue& data) {
  const DType dtype = data.expr.dtype();
  if (data.is_weak && dtype == DType::Bool) return "a Python bool";
  if (data.is_weak) return is_float(dtype) ? "a Python float" : "a Python int";
  if (!data.expr.is_tile()) return format_with_article(dtype) + " scalar";
  return fmt::format("{} tile of shape {}", format_with_article(dtype), to_string(data.expr.shape()));
}

}  // namespace

NumericValue make_python_int(WideInt value) {
  const auto low_bits = static_cast<std::int64_t>(value);
  return {ir::index(low_bits), true, low_bits == value ? std::nullopt : std::optional(value)};
}

NumericValue make_python_int(ir::Expr value) { return {std::move(value), true}; }
NumericValue make_python_bool(bool value) { return {ir::boolean(value), true}; }
NumericValue make_python_float(double value) { return {ir::constant(DType::Float64, value), true}; }

std::optional<WideInt> get_constant_integer(const NumericValue& data) {
  if (data.wide_integer || !as_int(data.expr)) return data.wide_integer;
  return to_wide_int(data.expr.as<ir::Literal>()->value);
}

DType get_value_dtype(const Value& value) {
  return value.is<View>() ? value.as<View>()->storage->dtype() : value.as<NumericValue>()->expr.dtype();
}

ir::Shape get_value_shape(const Value& value) {
  return value.is<View>() ? get_slice_shape(value.as<View>()->strided_slice) : value.as<NumericValue>()->expr.shape();
}

Value to_value(const Constant& constant) {
  return match(
      constant.value,
      [](const Number& number) -> Value {
        if (number.weak && is_integer(number.dtype)) return make_python_int(to_wide_int(number));
        return NumericValue{ir::literal(number), number.weak};
      },
      [](const Constant::List& items) -> Value {
        List list;
        for (const Constant& item : items) list.items.push_back(to_value(item));
        return list;
      },
      [](const Opaque& opaque) -> Value { return HostObject{opaque.description}; },
      [](const auto& alternative) -> Value { return alternative; });
}

std::optional<Constant> to_constant(const Value& value) {
  return match(
      value.kind,
      [](const NumericValue& data) -> std::optional<Constant> {
        const auto* literal = data.expr.as<ir::Literal>();
        if (literal == nullptr || (data.wide_integer && (*data.wide_integer < 0 || *data.wide_integer > UINT64_MAX)))
          return std::nullopt;
        return Number{data.wide_integer ? DType::UInt64 : literal->value.dtype, data.is_weak, literal->value.bits};
      },
      [](const List& list) -> std::optional<Constant> {
        Constant::List items;
        for (const Value& item : list.items) {
          auto constant = to_constant(item);
          if (!constant) return std::nullopt;
          items.push_back(*std::move(constant));
        }
        return items;
      },
      [](const HostObject& object) -> std::optional<Constant> { return Opaque{object.description}; },
      []<class T>(const T& alternative) -> std::optional<Constant> {
        if constexpr (std::is_constructible_v<Constant, T>) return alternative;
        return std::nullopt;
      });
}

std::string format_constant(const Constant& constant) {
  return match(
      constant.value, [](None) { return std::string("None"); },
      [](const Number& number) {
        return number.weak ? to_string(number) : fmt::format("kiln.{}({})", number.dtype, to_string(number));
      },
      [](const std::string& text) { return quote_string(text); },
      [](DType dtype) { return fmt::format("kiln.{}", dtype); },
      [](const Constant::List& items) { return "[" + join(items, format_constant) + "]"; },
      [](const Constant::Function& function) { return function->function.name; },
      [](const Symbol& symbol) { return symbol.path; }, [](const Opaque& opaque) { return opaque.description; });
}

std::string describe_value(const Value& value) {
  return match(
      value.kind, [](None) -> std::string { return "None"; },
      [](const NumericValue& data) { return describe_numeric(data); },
      [](const View& view) {
        return fmt::format("{} {} of shape {}", format_with_article(view.storage->dtype()),
                           view.storage->is_argument ? "array" : "tile",
                           to_string(get_slice_shape(view.strided_slice)));
      },
      [](const List& list) { return "a list of " + format_count(list.items.size(), "item", "items"); },
      [](const std::string& text) { return "the string " + quote_string(text); },
      [](DType dtype) { return fmt::format("the dtype {}", dtype); },
      [](const Constant::Function& function) { return fmt::format("the function `{}`", function->function.name); },
      [](const Symbol& symbol) { return fmt::format("`{}`", symbol.path); },
      [](const SliceBounds&) -> std::string { return "a slice"; }, [](const Span&) -> std::string { return "a span"; },
      [](const Iterable&) -> std::string { return "a range"; }, [](Ellipsis) -> std::string { return "`...`"; },
      [](const ir::Message&) -> std::string { return "a formatted string"; },
      [](const HostObject& object) { return object.description; });
}

}  // namespace kiln::frontend
