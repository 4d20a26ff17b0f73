// Tensor expressions: programs defined by a formula for each element. An invalid expression throws CompileError.
//
//   const auto a = kiln::placeholder({"n", 64}, kiln::DType::Float32, "a");
//   const auto k = kiln::reduce_axis(64);
//   const auto row_sum = [&](const auto& i) { return kiln::reduce("sum", a(i[0], k), {k}); };
//   const auto sums = kiln::compute({"n"}, row_sum, "sums");
//   kiln::func({a, sums})(x, y);
#pragma once

#include <functional>

#include "kiln/schedule.h"

namespace kiln {

/// A symbolic scalar expression, with the types and semantics of the kernel language.
class Term {
 public:
  struct State;
  explicit Term(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// Creates a constant.
  Term(Number number);
  template <class T>
    requires std::is_arithmetic_v<T>
  Term(T number) : Term(Number::from_value(number)) {}
  /// Creates a symbolic extent that is bound by the arguments' shapes. Extents with the same name are equal.
  Term(const std::string& extent);
  Term(const char* extent) : Term(std::string(extent)) {}

  /// Returns the dtype of the expression.
  [[nodiscard]] DType dtype() const;
  /// Returns the expression converted to `dtype`.
  [[nodiscard]] Term astype(DType dtype) const;
  /// Returns the value if the expression is an integer constant.
  [[nodiscard]] std::optional<std::int64_t> as_integer() const;
  /// Returns the expression as kernel language.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Applies `function` to `operands`. It is an operator such as "//", or an element-wise function such as "exp".
Term evaluate(const std::string& function, const std::vector<Term>& operands);

inline Term operator+(const Term& a, const Term& b) { return evaluate("+", {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return evaluate("-", {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return evaluate("*", {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return evaluate("/", {a, b}); }
inline Term operator%(const Term& a, const Term& b) { return evaluate("%", {a, b}); }
inline Term operator<<(const Term& a, const Term& b) { return evaluate("<<", {a, b}); }
inline Term operator>>(const Term& a, const Term& b) { return evaluate(">>", {a, b}); }
inline Term operator&(const Term& a, const Term& b) { return evaluate("&", {a, b}); }
inline Term operator|(const Term& a, const Term& b) { return evaluate("|", {a, b}); }
inline Term operator<(const Term& a, const Term& b) { return evaluate("<", {a, b}); }
inline Term operator<=(const Term& a, const Term& b) { return evaluate("<=", {a, b}); }
inline Term operator>(const Term& a, const Term& b) { return evaluate(">", {a, b}); }
inline Term operator>=(const Term& a, const Term& b) { return evaluate(">=", {a, b}); }
inline Term operator-(const Term& a) { return evaluate("-", {a}); }

/// The index variable of a reduction. It converts to a `LoopRef` for scheduling the reduction loop.
class ReduceAxis : public Term {
 public:
  ReduceAxis(const Term& index, Term axis_extent) : Term(index), extent(std::move(axis_extent)) {}
  operator LoopRef() const;

  Term extent;
};
/// Creates a reduction index that ranges over [0, extent).
ReduceAxis reduce_axis(const Term& extent, const std::string& name = "k");

/// Reduces `value` over `axes`. `reduction` is "sum", "prod", "max" or "min". The result has the dtype of `value`.
Term reduce(const std::string& reduction, const Term& value, const std::vector<ReduceAxis>& axes);

/// A symbolic array: an input from `placeholder`, or a result of `compute` or `pad`.
class Tensor : public TensorRef {
 public:
  struct State;
  explicit Tensor(std::shared_ptr<const State> state);

  /// Returns the extent of each axis.
  [[nodiscard]] const std::vector<Term>& shape() const;
  /// Returns the element type.
  [[nodiscard]] DType dtype() const;
  /// Returns the element at `indices`. `tensor(i, j)` is short for `tensor.at({i, j})`.
  [[nodiscard]] Term at(const std::vector<Term>& indices) const;
  /// Returns the element at `indices` where `mask` is true. Elsewhere returns `other`; `indices` may be out of range.
  [[nodiscard]] Term gather(const std::vector<Term>& indices, const Term& mask, const Term& other = 0) const;
  template <class... Indices>
  Term operator()(const Indices&... indices) const {
    return at({Term(indices)...});
  }
  [[nodiscard]] const std::shared_ptr<const State>& state() const { return state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Creates an input tensor.
Tensor placeholder(const std::vector<Term>& shape, DType dtype, const std::string& name = "placeholder");

/// The names of the loops that `compute` creates, and the source location for its diagnostics.
struct ComputeOptions {
  std::vector<std::string> index_names;
  std::optional<SourceText> source;
};
/// Creates a tensor of `shape` whose element at each index is `element_formula(indices)`.
Tensor compute(const std::vector<Term>& shape, const std::function<Term(const std::vector<Term>&)>& element_formula,
               const std::string& name = "compute", const ComputeOptions& options = {});

/// Returns `tensor` padded along each axis with `before[axis]` leading and `after[axis]` trailing copies of `value`.
Tensor pad(const Tensor& tensor, const std::vector<std::int64_t>& before, const std::vector<std::int64_t>& after,
           const Term& value = 0, const std::string& name = "padded");

/// Returns the function whose parameters are `tensors`. It reads the placeholders among them and writes the others.
Func func(const std::vector<Tensor>& tensors, const std::string& name = "func");

}  // namespace kiln
