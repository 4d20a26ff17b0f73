// Element types of arrays, tiles and scalars.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace kiln {

/// An element type. The names follow NumPy's.
enum class DType : std::uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
};

/// The category of a dtype.
enum class DTypeKind : std::uint8_t { Bool, Signed, Unsigned, Float };

/// The static properties of a dtype.
struct DTypeTraits {
  DType dtype;
  std::string_view name;  ///< NumPy's name, such as "float32".
  DTypeKind kind;
  int size_bytes;
  DType compute_dtype;  ///< The dtype that arithmetic uses before it rounds to this one.
};

/// One row for each enumerator, in the order of declaration.
inline constexpr DTypeTraits dtype_traits[] = {
    {DType::Bool, "bool", DTypeKind::Bool, 1, DType::Bool},
    {DType::Int8, "int8", DTypeKind::Signed, 1, DType::Int8},
    {DType::Int16, "int16", DTypeKind::Signed, 2, DType::Int16},
    {DType::Int32, "int32", DTypeKind::Signed, 4, DType::Int32},
    {DType::Int64, "int64", DTypeKind::Signed, 8, DType::Int64},
    {DType::UInt8, "uint8", DTypeKind::Unsigned, 1, DType::UInt8},
    {DType::UInt16, "uint16", DTypeKind::Unsigned, 2, DType::UInt16},
    {DType::UInt32, "uint32", DTypeKind::Unsigned, 4, DType::UInt32},
    {DType::UInt64, "uint64", DTypeKind::Unsigned, 8, DType::UInt64},
    {DType::Float16, "float16", DTypeKind::Float, 2, DType::Float32},
    {DType::BFloat16, "bfloat16", DTypeKind::Float, 2, DType::Float32},
    {DType::Float32, "float32", DTypeKind::Float, 4, DType::Float32},
    {DType::Float64, "float64", DTypeKind::Float, 8, DType::Float64},
};

/// Returns the entry of `dtype_traits` for `dtype`.
constexpr const DTypeTraits& get_traits(DType dtype) { return dtype_traits[static_cast<int>(dtype)]; }

/// Predicates on the category of `dtype`. Bool is not an integer, and `is_half` covers both 16-bit floats.
constexpr bool is_signed(DType dtype) { return get_traits(dtype).kind == DTypeKind::Signed; }
constexpr bool is_unsigned(DType dtype) { return get_traits(dtype).kind == DTypeKind::Unsigned; }
constexpr bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }
constexpr bool is_float(DType dtype) { return get_traits(dtype).kind == DTypeKind::Float; }
constexpr bool is_half(DType dtype) { return is_float(dtype) && get_traits(dtype).size_bytes == 2; }
/// Returns the dtype in which arithmetic on `dtype` is computed: float32 for 16-bit floats, otherwise `dtype`.
constexpr DType get_compute_dtype(DType dtype) { return get_traits(dtype).compute_dtype; }

/// Returns the size of one element in bytes.
constexpr int get_dtype_size(DType dtype) { return get_traits(dtype).size_bytes; }

/// Returns the signed or unsigned integer dtype whose size is `bytes`: 1, 2, 4 or 8.
constexpr DType get_integer_dtype(int bytes, bool has_sign) {
  for (const DTypeTraits& traits : dtype_traits) {
    if (traits.size_bytes == bytes && traits.kind == (has_sign ? DTypeKind::Signed : DTypeKind::Unsigned))
      return traits.dtype;
  }
  return has_sign ? DType::Int64 : DType::UInt64;
}

/// Returns the dtype that corresponds to the C++ arithmetic type `T`.
template <class T>
  requires std::is_arithmetic_v<T>
constexpr DType get_cpp_dtype() {
  if (std::is_same_v<T, bool>) return DType::Bool;
  if (std::is_integral_v<T>) return get_integer_dtype(sizeof(T), std::is_signed_v<T>);
  return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
}

/// Returns NumPy's name for `dtype`, such as "float32".
std::string_view get_dtype_name(DType dtype);
/// Returns the dtype called `name`, or nullopt if there is none.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace kiln
