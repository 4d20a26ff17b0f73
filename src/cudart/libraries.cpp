// The functions of NVIDIA's driver and of cuBLAS that libkiln implements.
#include "cudart/prelude/abi.h"
#include "kiln/kernel.h"
#include "kiln/ops.h"
#include "runtime/tensor_map.h"

namespace kiln::cudart {
namespace {

ArrayView view_matrices(const Matrices& matrices, long batch_count, long row_count, long column_count) {
  const DType dtype = parse_dtype(matrices.dtype).value();
  ArrayView view(const_cast<void*>(matrices.data), dtype,
                 std::array<std::int64_t, 3>{batch_count, row_count, column_count});
  view.strides = {matrices.batch_stride, matrices.row_stride, matrices.column_stride};
  for (std::int64_t& stride : view.strides) stride *= get_dtype_size(dtype);
  return view;
}

ArrayView transpose_matrices(ArrayView view) {
  std::swap(view.shape[1], view.shape[2]);
  std::swap(view.strides[1], view.strides[2]);
  return view;
}

/// Computes the transposed product, whose result has contiguous rows.
void multiply_matrices(const Gemm& gemm) {
  static const auto& accumulate = *new Kernel(Kernel::parse({R"(
def accumulate(c, product, alpha, beta):
    if beta == 0:
        c[...] = alpha * product.astype("float64")
    else:
        c[...] = alpha * product.astype("float64") + beta * c.astype("float64")
)"}));
  const DeviceScope scope(Device("cpu", false));
  const ArrayView a = transpose_matrices(view_matrices(gemm.a, gemm.batch_count, gemm.m, gemm.k));
  const ArrayView b = transpose_matrices(view_matrices(gemm.b, gemm.batch_count, gemm.k, gemm.n));
  const ArrayView c = transpose_matrices(view_matrices(gemm.c, gemm.batch_count, gemm.m, gemm.n));
  if (gemm.alpha == 1 && gemm.beta == 0) return static_cast<void>(ops::matmul(b, a, {c}));
  const Array product({gemm.batch_count, gemm.n, gemm.m}, is_half(c.dtype) ? DType::Float32 : c.dtype);
  ops::matmul(b, a, {product});
  accumulate(c, product, gemm.alpha, gemm.beta);
}

}  // namespace

extern "C" {

bool kiln_cudart_multiply_matrices(const Gemm* gemm) {
  try {
    multiply_matrices(*gemm);
    return true;
  } catch (const Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return false;
  }
}

bool kiln_cudart_encode_tensor_map(const TensorMapArguments* arguments, void* destination) {
  using Request = runtime::TensorMapRequest;
  if (arguments->rank > Request::max_rank || arguments->data_type > UINT8_MAX) return false;
  Request request{.data_type = static_cast<Request::DataType>(arguments->data_type),
                  .rank = static_cast<int>(arguments->rank),
                  .data = arguments->data,
                  .swizzle_bytes = arguments->swizzle_bytes,
                  .fills_with_nan = arguments->fills_with_nan};
  for (int axis = 0; axis < request.rank; ++axis) {
    request.shape[axis] = arguments->shape[axis];
    request.strides[axis] = axis > 0 ? arguments->strides[axis - 1] : 0;
    request.box[axis] = arguments->box[axis];
    request.steps[axis] = arguments->steps[axis];
  }
  const std::string violation = request.find_violation();
  if (violation.empty()) encode_tensor_map(request, destination);
  if (!violation.empty())
    std::fprintf(stderr, "cuTensorMapEncodeTiled: the tensor map is invalid: %s\n", violation.c_str());
  return violation.empty();
}
}

}  // namespace kiln::cudart
