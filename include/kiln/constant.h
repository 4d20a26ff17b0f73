// Values that a kernel gets from its caller or from the scope around it.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "kiln/dtype.h"

namespace kiln {

struct Definition;

namespace limits {
inline constexpr int max_nesting_depth = 64;       ///< Applies to lists, blocks, brackets and calls.
inline constexpr int max_sequence_items = 65'536;  ///< Length of a compile-time list.
}  // namespace limits

/// A scalar with a dtype. A weakly typed one behaves like a Python number: it adopts the dtype of the other operand.
struct Number {
  DType dtype = DType::Int64;
  bool weak = true;
  std::int64_t bits = 0;  ///< An integer's value, or a float's value as the bits of a double.

  /// Returns `value` as a weakly typed number.
  template <class T>
    requires std::is_arithmetic_v<T>
  static Number from_value(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      return {DType::Float64, true, std::bit_cast<std::int64_t>(static_cast<double>(value))};
    } else if constexpr (std::is_same_v<T, bool>) {
      return {DType::Bool, true, value};
    } else {
      const auto bits = static_cast<std::int64_t>(value);
      return {std::is_unsigned_v<T> && bits < 0 ? DType::UInt64 : DType::Int64, true, bits};
    }
  }

  /// Returns this value as a strongly typed `target`, converted as a store to an array of that dtype would convert it.
  [[nodiscard]] Number cast_to(DType target) const;
  /// Returns this value converted to a double.
  [[nodiscard]] double to_double() const;
  bool operator==(const Number&) const = default;
};

/// Python's `None`.
struct None {
  bool operator==(const None&) const = default;
};

/// A module, function or constant that the language defines, such as "kiln", "kiln.exp" or "math.pi".
struct Symbol {
  std::string path;
  bool operator==(const Symbol&) const = default;
};

/// A host object that a kernel cannot use, though it may read its attributes.
struct Opaque {
  std::string description;  ///< A noun phrase for error messages, such as "a `dict`".
  std::string bytes;        ///< The bytes of a struct or an address, which a CUDA C++ kernel accepts as an argument.
  bool operator==(const Opaque&) const = default;
};

/// A non-array value: None, a number, a string, a dtype, a list, a function, a built-in symbol or an opaque object.
/// It converts implicitly from each of them, as in `kiln::Constant::List{5, 104}`.
struct Constant {
  using List = std::vector<Constant>;
  using Function = std::shared_ptr<const Definition>;
  std::variant<None, Number, std::string, DType, List, Function, Symbol, Opaque> value;

  Constant() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  Constant(T number) : value(Number::from_value(number)) {}
  Constant(None none) : value(none) {}
  Constant(Number number) : value(number) {}
  Constant(std::string text) : value(std::move(text)) {}
  Constant(const char* text) : value(std::string(text)) {}
  Constant(DType dtype) : value(dtype) {}
  Constant(List items) : value(std::move(items)) {}
  Constant(Function function) : value(std::move(function)) {}
  Constant(Symbol symbol) : value(std::move(symbol)) {}
  Constant(Opaque opaque) : value(std::move(opaque)) {}

  /// Returns a pointer to the value if it has type `T`, and null otherwise.
  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&value);
  }

  friend bool operator==(const Constant& a, const Constant& b);
};

/// Reads or writes one element at `address`, which need not be aligned.
Number read_number(DType dtype, const void* address);
void write_number(const Number& number, void* address);

/// Formats `number` as Python prints it.
std::string to_string(const Number& number);

}  // namespace kiln
