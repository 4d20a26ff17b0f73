#include "runtime/native_arguments.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/overlap.h"
#include "support/number.h"
#include "support/overloaded.h"

namespace kiln::runtime {
namespace {

using TypeKind = NativeType::Kind;

std::string describe_constant(const Constant& value) {
  return match(
      value.value, [](const Number& number) { return to_string(number); },
      [](const Opaque& opaque) { return opaque.description; }, [](None) { return std::string("None"); },
      [](const Constant::List& items) { return "a list of " + format_count(items.size(), "item", "items"); },
      [](const auto&) { return std::string("a value of an unsupported type"); });
}

[[noreturn]] void reject_argument(const NativeParameter& parameter, std::string_view kind, std::string_view reason) {
  throw_error<LaunchError>(parameter.loc, kind, "`{}` is `{}`, {}", parameter.name, parameter.type.spelling, reason);
}

[[noreturn]] void reject_argument_type(const NativeParameter& parameter, const std::string& actual) {
  constexpr std::string_view expected_by_kind[] = {"a number", "an array or a raw address",
                                                   "a struct of the same size or a tuple of its numbers"};
  reject_argument(
      parameter, "wrong-argument-type",
      fmt::format("so it takes {}, but got {}", expected_by_kind[static_cast<int>(parameter.type.kind)], actual));
}

bool can_represent(DType dtype, const Number& number) {
  if (is_float(dtype)) return std::isfinite(number.cast_to(dtype).to_double()) || !std::isfinite(number.to_double());
  if (!is_float(number.dtype))
    return to_wide_int(number) >= get_min_value(dtype) && to_wide_int(number) <= get_max_value(dtype);
  const double value = number.to_double();
  return value == std::floor(value) && value >= static_cast<double>(get_min_value(dtype)) &&
         value < static_cast<double>(get_max_value(dtype) + 1);
}

void write_scalar(const NativeParameter& parameter, DType dtype, const Number& number, char* destination) {
  if (!can_represent(dtype, number))
    reject_argument(parameter, "wrong-argument-type", fmt::format("and {} cannot hold {}", dtype, to_string(number)));
  write_number(number.cast_to(dtype), destination);
}

void flatten_constant(const Constant& value, std::vector<const Constant*>& leaves) {
  if (value.as<Constant::List>() == nullptr) {
    leaves.push_back(&value);
    return;
  }
  for (const Constant& item : *value.as<Constant::List>()) flatten_constant(item, leaves);
}

void write_fields(const NativeParameter& parameter, const Constant& value, char* destination) {
  std::vector<const Constant*> leaves;
  flatten_constant(value, leaves);
  const auto& fields = parameter.type.fields;
  if (leaves.size() != fields.size())
    reject_argument_type(parameter,
                         fmt::format("{} instead of {}", format_count(leaves.size(), "item", "items"), fields.size()));
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (!fields[i].dtype)
      reject_argument(parameter, "wrong-argument-type", "which has a pointer or bit-field member; pass a struct");
    if (leaves[i]->as<Number>() == nullptr)
      reject_argument_type(parameter, "a tuple with " + describe_constant(*leaves[i]));
    write_scalar(parameter, *fields[i].dtype, *leaves[i]->as<Number>(), destination + fields[i].offset);
  }
}

void write_constant(const NativeParameter& parameter, const Constant& value, char* destination) {
  const NativeType& type = parameter.type;
  const auto* opaque = value.as<Opaque>();
  if (type.kind == TypeKind::Scalar && type.dtype && value.as<Number>() != nullptr) {
    write_scalar(parameter, *type.dtype, *value.as<Number>(), destination);
  } else if (type.kind == TypeKind::Struct && value.as<Constant::List>() != nullptr) {
    write_fields(parameter, value, destination);
  } else if (type.kind != TypeKind::Scalar && opaque != nullptr && !opaque->bytes.empty()) {
    if (std::ssize(opaque->bytes) != type.bytes)
      reject_argument_type(parameter, fmt::format("{} of {} bytes instead of {}", opaque->description,
                                                  opaque->bytes.size(), type.bytes));
    std::ranges::copy(opaque->bytes, destination);
  } else if (type.kind != TypeKind::Pointer || value.as<None>() == nullptr) {
    reject_argument_type(parameter, describe_constant(value));
  }
}

void write_array(const NativeParameter& parameter, const ArrayView& view, bool is_written, TensorMapEncoder encode_map,
                 char* destination) {
  const NativeType& type = parameter.type;
  if (is_written && view.read_only && (view.box || type.kind == TypeKind::Pointer))
    reject_argument(parameter, "read-only", "and is written, but its array is read-only");
  if (view.box) {
    if (type.kind != TypeKind::Struct || type.bytes != tensor_map_bytes)
      reject_argument_type(parameter, "a tensor map");
    return encode_map(TensorMapRequest::from_view(view), destination);
  }
  if (type.kind == TypeKind::Scalar && type.dtype && view.rank == 0 && !view.gpu_index) {
    write_scalar(parameter, *type.dtype, read_number(view.dtype, view.data), destination);
    return;
  }
  if (type.kind != TypeKind::Pointer) reject_argument_type(parameter, "an array");
  if (!accepts_dtype(type, view.dtype))
    reject_argument(parameter, "wrong-dtype",
                    fmt::format("so its array must have {}, but it has {}", *type.dtype, view.dtype));
  if (!is_dense(view))
    reject_argument(parameter, "not-contiguous",
                    "which carries no strides, so its array must be contiguous; pass a copy");
  std::memcpy(destination, static_cast<const void*>(&view.data), sizeof(view.data));
}

}  // namespace

bool accepts_dtype(const NativeType& type, DType dtype) {
  return !type.dtype || type.dtype == dtype || (type.is_char && dtype == DType::UInt8);
}

bool is_dense(const ArrayView& view) {
  if (view.size() == 0 || view.is_row_major()) return true;
  const AddressRange footprint(view);
  return footprint.begin == std::bit_cast<std::int64_t>(view.data) &&
         footprint.end - footprint.begin == view.size() * get_dtype_size(view.dtype) && !may_self_overlap(view);
}

NativeArguments convert_arguments(std::span<const NativeParameter> parameters, const std::vector<bool>& is_written,
                                  Arguments arguments, bool needs_ranges, TensorMapEncoder encode_map) {
  NativeArguments native_arguments;
  if (!parameters.empty())
    native_arguments.words.resize((parameters.back().offset + parameters.back().type.bytes + 7) / 8);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const NativeParameter& parameter = parameters[i];
    char* destination = reinterpret_cast<char*>(native_arguments.words.data()) + parameter.offset;
    const auto* view = std::get_if<ArrayView>(&arguments[i]);
    if (view != nullptr) {
      write_array(parameter, *view, is_written[i], encode_map, destination);
    } else {
      write_constant(parameter, std::get<Constant>(arguments[i]), destination);
    }
    if (!needs_ranges) continue;
    const bool is_pointer = parameter.type.kind == TypeKind::Pointer;
    const bool is_raw = is_pointer && view == nullptr && std::get<Constant>(arguments[i]).as<None>() == nullptr;
    const AddressRange footprint = view != nullptr ? AddressRange(*view) : AddressRange();
    native_arguments.ranges.push_back({parameter.name, footprint.begin, footprint.end,
                                       view != nullptr ? get_dtype_size(view->dtype) : 1,
                                       (is_pointer && !is_raw) || (view != nullptr && view->box)});
    native_arguments.has_raw_pointers |= is_raw || parameter.type.has_pointers;
  }
  return native_arguments;
}

}  // namespace kiln::runtime
