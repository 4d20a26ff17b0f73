// Operators in which each output element depends on one input element.
#include <algorithm>

#include "ops/axes.h"
#include "ops/operation.h"
#include "runtime/overlap.h"
#include "support/number.h"

namespace kiln::ops {
namespace {

ArrayView make_row_major_layout(const ArrayView& view) {
  return {nullptr, view.dtype, std::span(view.shape).first(view.rank)};
}

}  // namespace

Array gelu(const ArrayView& x, bool approximate, const CallOptions& options) {
  static const Kernel& kernel = load_library_kernel("gelu");
  const Operation operation("gelu", {{"x", &x}}, options);
  operation.require_floats(x);
  Array y = operation.make_result(x);
  std::array views{x, y.view()};
  merge_axes(views[0], views[1]);
  operation.launch_kernel(kernel, {}, views[0], views[1], approximate);
  return y;
}

Array transpose(const ArrayView& x, const std::optional<std::vector<int>>& axes, const CallOptions& options) {
  static const Kernel& kernel = load_library_kernel("copy");
  const Operation operation("transpose", {{"x", &x}}, options);
  if (axes && std::ssize(*axes) != x.rank)
    operation.reject_call("wrong-rank", "needs {} axes for the shape {}", x.rank, format_array_shape(x));
  std::array<int, max_rank> permutation{};
  for (int i = 0; i < x.rank; ++i) {
    permutation[i] = axes ? operation.normalize_axis(x, (*axes)[i]) : x.rank - 1 - i;
    if (std::ranges::count(std::span(permutation).first(i), permutation[i]) > 0)
      operation.reject_call("wrong-rank", "got axis {} twice", permutation[i]);
  }
  ArrayView source = permute_axes(x, permutation);
  Array y = operation.make_result(make_row_major_layout(source));
  ArrayView destination = y;
  if (!runtime::is_same_view(destination, source)) operation.forbid_in_place({&x});
  merge_axes(destination, source);
  operation.launch_kernel(kernel, {}, source, destination);
  return y;
}

Array embedding(const ArrayView& ids, const ArrayView& table, const CallOptions& options) {
  static const Kernel& kernel = load_library_kernel("embedding");
  const Operation operation("embedding", {{"ids", &ids}, {"table", &table}}, options);
  if (!is_integer(ids.dtype)) operation.reject_call("wrong-dtype", "needs integer `ids`, but got {}", ids.dtype);
  if (table.rank != 2)
    operation.reject_call("wrong-rank", "needs a `table` of rank 2, but got the shape {}", format_array_shape(table));
  ArrayView result_layout = insert_axis(ids, ids.rank);
  result_layout.dtype = table.dtype;
  result_layout.shape[ids.rank] = table.shape[1];
  Array y = operation.make_result(make_row_major_layout(result_layout));
  operation.launch_kernel(kernel, {}, ids, y.view(), table);
  return y;
}

}  // namespace kiln::ops
