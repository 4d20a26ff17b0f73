// Matmul and the operators that are built on it: attention and convolution.
#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/axes.h"
#include "ops/operation.h"
#include "support/number.h"

namespace kiln::ops {
namespace {

constexpr std::int64_t max_thin_matmul_rows = 4;

std::int64_t& get_trailing_extent(ArrayView& view, int reverse_axis) { return view.shape[view.rank - reverse_axis]; }
std::int64_t get_trailing_extent(const ArrayView& view, int reverse_axis) {
  return view.shape[view.rank - reverse_axis];
}

DType get_common_dtype(DType a, DType b) {
  return a != b && is_half(a) && is_half(b) ? DType::Float32 : std::max(a, b);
}

/// Broadcasts the batch axes of `views` to a common shape in place. Returns false if they are incompatible.
bool broadcast_batches(std::initializer_list<ArrayView*> views) {
  const int rank = std::ranges::max(views, {}, &ArrayView::rank)->rank;
  for (ArrayView* view : views) {
    while (view->rank < rank) *view = insert_axis(*view, 0);
  }
  for (int axis = 0; axis + 2 < rank; ++axis) {
    std::int64_t extent = 1;
    for (const ArrayView* view : views) extent = view->shape[axis] != 1 ? view->shape[axis] : extent;
    for (ArrayView* view : views) {
      if (view->shape[axis] == extent) continue;
      if (std::exchange(view->shape[axis], extent) != 1) return false;
      view->strides[axis] = 0;
    }
  }
  return true;
}

/// Merges batch axes along which `b` is constant into the rows of `a` and `c`, giving one larger matmul.
void fold_batch_into_rows(ArrayView& a, ArrayView& b, ArrayView& c) {
  for (int batch_axis = a.rank - 3; batch_axis >= 0; --batch_axis) {
    const int row_axis = a.rank - 2;
    const auto can_merge = [&](const ArrayView& view) {
      return view.shape[row_axis] == 1 || view.strides[batch_axis] == view.strides[row_axis] * view.shape[row_axis];
    };
    if (a.shape[batch_axis] != 1 && (b.strides[batch_axis] != 0 || !can_merge(a) || !can_merge(c))) continue;
    for (ArrayView* view : {&a, &c}) {
      if (view->shape[row_axis] == 1) view->strides[row_axis] = view->strides[batch_axis];
      view->shape[row_axis] *= view->shape[batch_axis];
    }
    for (ArrayView* view : {&a, &b, &c}) *view = remove_axis(*view, batch_axis);
  }
}

ArrayView transpose_view(const ArrayView& matrix) { return permute_axes(matrix, std::array{1, 0}); }

}  // namespace

Array matmul(const ArrayView& a, const ArrayView& b, const CallOptions& options) {
  static const Kernel& general_kernel = load_library_kernel("matmul");
  static const Kernel& thin_kernel = load_library_kernel("matmul_of_few_rows");
  const Operation operation("matmul", {{"a", &a}, {"b", &b}}, options);
  operation.require_floats(a);
  operation.require_floats(b);
  ArrayView left = a.rank == 1 ? insert_axis(a, 0) : a;
  ArrayView right = b.rank == 1 ? insert_axis(b, 1) : b;
  if (a.rank == 0 || b.rank == 0 || get_trailing_extent(left, 1) != get_trailing_extent(right, 2) ||
      !broadcast_batches({&left, &right}))
    operation.reject_call("wrong-shape", "cannot multiply the shapes {} and {}", format_array_shape(a),
                          format_array_shape(b));
  ArrayView result_layout = left;
  result_layout.strides = {};
  result_layout.dtype = get_common_dtype(a.dtype, b.dtype);
  get_trailing_extent(result_layout, 1) = get_trailing_extent(right, 1);
  if (a.rank == 1) result_layout = remove_axis(result_layout, result_layout.rank - 2);
  if (b.rank == 1) result_layout = remove_axis(result_layout, result_layout.rank - 1);
  Array c = operation.make_result(result_layout);
  ArrayView output = b.rank == 1 ? insert_axis(c, c.view().rank) : c.view();
  if (a.rank == 1) output = insert_axis(output, output.rank - 1);
  if (output.size() == 0) return c;
  fold_batch_into_rows(left, right, output);
  if (output.rank > 2 || std::min(output.shape[0], output.shape[1]) > max_thin_matmul_rows) {
    operation.launch_kernel(general_kernel, {}, left, right, output);
    return c;
  }
  operation.forbid_in_place({&a, &b});
  if (output.shape[0] <= output.shape[1]) {
    operation.launch_kernel(thin_kernel, {}, left, right, output, output.shape[0]);
  } else {
    operation.launch_kernel(thin_kernel, {}, transpose_view(right), transpose_view(left), transpose_view(output),
                            output.shape[1]);
  }
  return c;
}

Array attention(const ArrayView& q, const ArrayView& k, const ArrayView& v, bool causal, const CallOptions& options) {
  static const Kernel& untiled_kernel = load_library_kernel("whole_attention");
  static const Kernel& tiled_kernel = load_library_kernel("tiled_attention");
  const Operation operation("attention", {{"q", &q}, {"k", &k}, {"v", &v}}, options);
  std::array operands{q, k, v};
  auto& [queries, keys, values] = operands;
  for (const ArrayView& operand : operands) operation.require_floats(operand);
  if (q.dtype != k.dtype || q.dtype != v.dtype)
    operation.reject_call("wrong-dtype", "needs the same dtype for `q`, `k` and `v`, but got {}, {} and {}", q.dtype,
                          k.dtype, v.dtype);
  if (std::min({q.rank, k.rank, v.rank}) < 2 || get_trailing_extent(q, 1) != get_trailing_extent(k, 1) ||
      get_trailing_extent(k, 2) != get_trailing_extent(v, 2) || get_trailing_extent(k, 2) == 0 ||
      !broadcast_batches({&queries, &keys, &values}))
    operation.reject_call("wrong-shape",
                          "takes (..., L, D), (..., S, D) and (..., S, E) with S > 0, but got {}, {} and {}",
                          format_array_shape(q), format_array_shape(k), format_array_shape(v));
  ArrayView result_layout = queries;
  result_layout.strides = {};
  get_trailing_extent(result_layout, 1) = get_trailing_extent(v, 1);
  Array out = operation.make_result(result_layout);
  operation.forbid_in_place({&q, &k, &v});
  if (result_layout.size() == 0) return out;

  const std::int64_t head_dim = std::max<std::int64_t>(get_trailing_extent(q, 1), 1);
  const double scale = 1 / std::sqrt(static_cast<double>(head_dim));
  // On a GPU, the tiles must fit in registers and shared memory.
  const bool is_on_gpu = operation.is_on_gpu();
  const std::int64_t tile_row_count = is_on_gpu ? 32 : 64;
  const bool is_short = get_trailing_extent(q, 2) < tile_row_count / 4 ||
                        (!is_on_gpu && std::max(get_trailing_extent(q, 2), get_trailing_extent(k, 2)) < 48);
  if (is_short || std::max(head_dim, get_trailing_extent(v, 1)) > (is_on_gpu ? 128 : 512)) {
    operation.launch_kernel(untiled_kernel, {}, queries, keys, values, out.view(), scale, causal);
    return out;
  }
  const std::int64_t head_count =
      result_layout.size() / get_trailing_extent(result_layout, 1) / get_trailing_extent(result_layout, 2);
  const Constant::List tile_shape{tile_row_count, is_on_gpu ? 32 : 96, round_up(head_dim, 16),
                                  round_up(get_trailing_extent(v, 1), 16)};
  operation.launch_kernel(tiled_kernel,
                          head_count * (round_up(get_trailing_extent(q, 2), tile_row_count) / tile_row_count), queries,
                          keys, values, out.view(), scale, causal, Constant(tile_shape));
  return out;
}

Array conv2d(const ArrayView& x, const ArrayView& weight, const OptionalArray& bias, HeightWidth stride,
             HeightWidth padding, const CallOptions& options) {
  constexpr std::int64_t max_stride_or_padding = 1 << 20;
  static const Kernel& kernel = load_library_kernel("conv2d");
  const Operation operation("conv2d", {{"x", &x}, {"weight", &weight}, {"bias", bias ? &*bias : nullptr}}, options);
  operation.require_floats(x);
  operation.require_floats(weight);
  if (x.rank != 4 || weight.rank != 4 || x.shape[1] != weight.shape[1])
    operation.reject_call("wrong-shape", "takes (N, C, H, W) and (F, C, P, Q), but got {} and {}",
                          format_array_shape(x), format_array_shape(weight));
  operation.require_vector("bias", bias, weight.shape[0]);
  std::array shape{x.shape[0], weight.shape[0], x.shape[2], x.shape[3]};
  for (int i = 0; i < 2; ++i) {
    if (stride[i] < 1 || padding[i] < 0 || std::max(stride[i], padding[i]) > max_stride_or_padding)
      operation.reject_call("wrong-arguments",
                            "needs `stride` in [1, 2**20] and `padding` in [0, 2**20], but got {} and {}", stride[i],
                            padding[i]);
    const std::int64_t max_window_offset = x.shape[2 + i] + (2 * padding[i]) - weight.shape[2 + i];
    if (max_window_offset < 0 || weight.shape[2 + i] == 0)
      operation.reject_call("wrong-shape", "cannot fit the filters of `weight` {} into the padded `x` {}",
                            format_array_shape(weight), format_array_shape(x));
    shape[2 + i] = (max_window_offset / stride[i]) + 1;
  }
  Array y = operation.make_result({nullptr, get_common_dtype(x.dtype, weight.dtype), shape});
  operation.forbid_in_place({&x, &weight});
  const Array dense_weight =
      weight.is_row_major() ? Array(weight, nullptr)
                            : transpose(weight, {{0, 1, 2, 3}}, {.host = options.host, .allocate = options.allocate});
  ArrayView weight_matrix = remove_axis(remove_axis(dense_weight, 1), 1);
  weight_matrix.shape[1] = weight.shape[1] * weight.shape[2] * weight.shape[3];
  weight_matrix.strides[1] = get_dtype_size(weight.dtype);
  operation.launch_kernel(kernel, {}, x, weight_matrix, y.view(), bias,
                          Constant(Constant::List{weight.shape[2], weight.shape[3], stride[0], stride[1]}), padding[0],
                          padding[1]);
  return y;
}

}  // namespace kiln::ops
