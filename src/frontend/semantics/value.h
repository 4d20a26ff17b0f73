// The values of kernel-language expressions during elaboration.
#pragma once

#include <functional>

#include "ir/stmt.h"
#include "kiln/scope.h"
#include "support/number.h"

namespace kiln::frontend {

/// A scalar, or a tile that is not yet bound to a name.
struct NumericValue {
  ir::Expr expr;
  bool is_weak = false;                 ///< A Python bool, int or float, represented as bool, int64 or float64.
  std::optional<WideInt> wide_integer;  ///< A compile-time Python int that does not fit in int64.
  ir::Expr exact_value;                 ///< Optional: see frontend/semantics/infinite_start.h.
};

/// The memory that a view refers to: an argument, a local tensor, or a named tile.
struct Storage {
  std::string name;
  ir::Shape shape;
  ir::Buffer buffer;  ///< Null for a tile until it is indexed by a tile or partially written.
  ir::Var tile;
  std::shared_ptr<ir::BufferNode> unnamed_buffer;  ///< The buffer, until it takes the first name bound to it.
  bool is_argument = false;
  bool is_flat = false;
  std::string read_only_reason;  ///< Empty if the storage is writable.

  [[nodiscard]] DType dtype() const { return buffer ? buffer->dtype : tile.dtype(); }
};

/// A strided slice of a `Storage`. Like a NumPy view, it observes later writes to that storage.
struct View {
  std::shared_ptr<Storage> storage;
  ir::StridedSlice strided_slice;
  std::string name;
};

struct Value;

/// A list or a tuple.
struct List {
  static constexpr std::uint64_t global_id = UINT64_MAX;

  std::vector<Value> items;
  bool is_mutable = false;                      ///< A list, which `+=` extends in place, as opposed to a tuple.
  std::uint64_t id = ir::allocate_unique_id();  ///< Object identity: equal for all names of one list.
};

/// `start:stop:step`, with null for each omitted bound.
struct SliceBounds {
  ir::Expr start, stop, step;
};

/// `kiln.span(start, extent, step)`: a slice that is checked rather than clamped, and so keeps its extent.
struct Span {
  ir::Expr start, extent, step;
};

/// The iterable of a run-time loop: `get_item(i)` for `i` in `range(begin, end, step)`.
struct Iterable {
  ir::Expr begin, end, step;
  std::function<Value(const ir::Expr&)> get_item;
  ir::For loop_options;  ///< Holds the options that were passed to `kiln.range`.
};

struct Ellipsis {};

/// A host-language object, and the dotted name through which it was reached.
struct HostObject {
  std::string description;
  std::vector<std::string> path;
  Scope* scope = nullptr;
};

/// The result of evaluating an expression in the front end: a compile-time object, or IR that computes it at run time.
///
///   3           NumericValue: a weakly typed literal
///   x[i] + 1    NumericValue: an IR expression
///   x[:, 0]     View of the storage of `x`
///   (n, 4)      List of two values, which exists only at compile time
///
/// Invariants:
///  - Only `NumericValue` and `View` are numeric. The alternative and the length of a list are compile-time facts.
///  - A view is read when it is used. A `NumericValue` may contain loads, so it must be bound to a variable before a
///    later write (`Emitter::bind_to_name`, `Emitter::snapshot_at_checkpoint`).
///  - A tile that is bound to a name is always a `View`.
struct Value {
  std::variant<None, NumericValue, View, List, std::string, DType, Constant::Function, Symbol, SliceBounds, Span,
               Iterable, Ellipsis, ir::Message, HostObject>
      kind;

  Value() = default;
  template <class T>
    requires(!std::is_same_v<T, Value> && std::is_constructible_v<decltype(kind), T>)
  Value(T value) : kind(std::move(value)) {}

  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&kind);
  }
  template <class T>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<T>(kind);
  }
  [[nodiscard]] bool is_numeric() const { return is<NumericValue>() || is<View>(); }
};

NumericValue make_python_int(WideInt value);
NumericValue make_python_int(ir::Expr value);
NumericValue make_python_bool(bool value);
NumericValue make_python_float(double value);

/// Returns the value of `data` if it is a compile-time integer or bool.
std::optional<WideInt> get_constant_integer(const NumericValue& data);

/// These require `value.is_numeric()`.
DType get_value_dtype(const Value& value);
ir::Shape get_value_shape(const Value& value);

Value to_value(const Constant& constant);
/// Converts `value` to a constant. Returns nullopt if it is known only at run time.
std::optional<Constant> to_constant(const Value& value);

/// Formats `constant` as kernel language, or as a description if it has no source form.
std::string format_constant(const Constant& constant);
/// Describes the type of `value` for error messages, such as "a float32 tile of shape (5, 104)".
std::string describe_value(const Value& value);

}  // namespace kiln::frontend
