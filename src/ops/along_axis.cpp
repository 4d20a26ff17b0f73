// Reductions, scans and norms.
#include "ops/axes.h"
#include "ops/operation.h"

namespace kiln::ops {
namespace {

/// Merges the axes of `x` and `y`, which have the same rank, and launches `kernel` along `axis`.
template <class... Values>
void launch_along_axis(const Operation& operation, const Kernel& kernel, ArrayView x, ArrayView y, int axis,
                       const Values&... extra_arguments) {
  if (y.size() == 0) return;
  const int merged_axis = merge_axes(x, y, axis);
  operation.launch_kernel(kernel, {}, x, y, merged_axis, extra_arguments...);
}

/// Returns `x` with its dtype replaced by the dtype of its sum.
ArrayView with_sum_dtype(ArrayView x) {
  if (!is_float(x.dtype)) x.dtype = is_unsigned(x.dtype) ? DType::UInt64 : DType::Int64;
  return x;
}

Array run_softmax_kernel(const char* name, const Kernel& kernel, const ArrayView& x, int axis,
                         const CallOptions& options) {
  const Operation operation(name, {{"x", &x}}, options);
  operation.require_floats(x);
  axis = operation.normalize_axis(x, axis);
  Array y = operation.make_result(x);
  launch_along_axis(operation, kernel, x, y, axis);
  return y;
}

Array run_reduction(const Operation& operation, const Kernel& kernel, const ArrayView& x, int axis, bool keepdims) {
  axis = operation.normalize_axis(x, axis);
  const ArrayView result_layout = remove_axis(with_sum_dtype(x), axis);
  Array y = operation.make_result(keepdims ? insert_axis(result_layout, axis) : result_layout);
  launch_along_axis(operation, kernel, x, keepdims ? y.view() : insert_axis(y, axis), axis);
  return y;
}

Array run_norm(const char* name, const ArrayView& x, const OptionalArray& weight, const OptionalArray& bias, double eps,
               bool subtracts_mean, const CallOptions& options) {
  static const Kernel& kernel = load_library_kernel("norm");
  const Operation operation(
      name, {{"x", &x}, {"weight", weight ? &*weight : nullptr}, {"bias", bias ? &*bias : nullptr}}, options);
  operation.require_floats(x);
  const int axis = operation.normalize_axis(x, -1);
  operation.require_vector("weight", weight, x.shape[axis]);
  operation.require_vector("bias", bias, x.shape[axis]);
  Array y = operation.make_result(x);
  launch_along_axis(operation, kernel, x, y, axis, weight, bias, eps, subtracts_mean);
  return y;
}

}  // namespace

Array softmax(const ArrayView& x, int axis, const CallOptions& options) {
  static const Kernel& kernel = load_library_kernel("softmax");
  return run_softmax_kernel("softmax", kernel, x, axis, options);
}

Array log_softmax(const ArrayView& x, int axis, const CallOptions& options) {
  static const Kernel& kernel = load_library_kernel("log_softmax");
  return run_softmax_kernel("log_softmax", kernel, x, axis, options);
}

Array logsumexp(const ArrayView& x, int axis, bool keepdims, const CallOptions& options) {
  static const Kernel& kernel = load_library_kernel("logsumexp");
  const Operation operation("logsumexp", {{"x", &x}}, options);
  operation.require_floats(x);
  return run_reduction(operation, kernel, x, axis, keepdims);
}

Array sum(const ArrayView& x, std::optional<int> axis, bool keepdims, const CallOptions& options) {
  const Operation operation("sum", {{"x", &x}}, options);
  // For a vector, a sum along its only axis is the sum of all elements.
  if (axis) std::ignore = operation.normalize_axis(x, *axis);
  if (axis && x.rank > 1) {
    static const Kernel& kernel = load_library_kernel("sum_along_axis");
    return run_reduction(operation, kernel, x, *axis, keepdims);
  }
  static const Kernel& kernel = load_library_kernel("grand_total");
  ArrayView result_layout(nullptr, with_sum_dtype(x).dtype, {});
  while (keepdims && result_layout.rank < x.rank) result_layout = insert_axis(result_layout, 0);
  Array y = operation.make_result(result_layout);
  ArrayView scalar_result = y;
  while (scalar_result.rank > 0) scalar_result = remove_axis(scalar_result, 0);
  std::array merged_views{x, x};
  merge_axes(merged_views[0], merged_views[1]);
  operation.launch_kernel(kernel, {}, merged_views[0], scalar_result);
  return y;
}

Array cumsum(const ArrayView& x, int axis, const CallOptions& options) {
  static const Kernel& kernel = load_library_kernel("cumsum");
  const Operation operation("cumsum", {{"x", &x}}, options);
  axis = operation.normalize_axis(x, axis);
  Array y = operation.make_result(with_sum_dtype(x));
  launch_along_axis(operation, kernel, x, y, axis);
  return y;
}

Array layer_norm(const ArrayView& x, const OptionalArray& weight, const OptionalArray& bias, double eps,
                 const CallOptions& options) {
  return run_norm("layer_norm", x, weight, bias, eps, true, options);
}

Array rms_norm(const ArrayView& x, const OptionalArray& weight, double eps, const CallOptions& options) {
  return run_norm("rms_norm", x, weight, std::nullopt, eps, false, options);
}

}  // namespace kiln::ops
