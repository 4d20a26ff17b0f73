// The operator library. Operators accept any strides, size and float dtype, and run on the current device if one is
// selected, or else on the device that holds the arrays.
//
//   const kiln::Array y = kiln::ops::softmax(x);
//   kiln::ops::matmul(a, b, {c});
#pragma once

#include <functional>

#include "kiln/memory.h"

namespace kiln::ops {

/// Options that every operator accepts.
struct CallOptions {
  /// Receives the result; it must have the result's shape and may have any dtype. If unset, a new array is allocated.
  std::optional<ArrayView> out;
  Host* host = nullptr;  ///< Callbacks for the launch, or null for the defaults.
  /// Replaces Kiln's allocator, for the result first and then for any temporary. Returns an array with the dtype, shape
  /// and strides of `layout`, on the device of the inputs.
  std::function<Array(const ArrayView& layout)> allocate;
};

/// An array argument that may be omitted.
using OptionalArray = std::optional<ArrayView>;

// In all operators, a negative `axis` counts from the last axis.

/// Returns `exp(x) / sum(exp(x))` along `axis`.
Array softmax(const ArrayView& x, int axis = -1, const CallOptions& options = {});
/// Returns the logarithm of `softmax(x, axis)`.
Array log_softmax(const ArrayView& x, int axis = -1, const CallOptions& options = {});
/// Returns `log(sum(exp(x)))` along `axis`. If `keepdims` is true, that axis is kept with extent 1.
Array logsumexp(const ArrayView& x, int axis = -1, bool keepdims = false, const CallOptions& options = {});
/// Returns the sum along `axis`, or of all elements if it is unset. Integer inputs produce 64-bit results.
Array sum(const ArrayView& x, std::optional<int> axis = std::nullopt, bool keepdims = false,
          const CallOptions& options = {});
/// Returns the inclusive prefix sums along `axis`. Integer inputs produce 64-bit results.
Array cumsum(const ArrayView& x, int axis = -1, const CallOptions& options = {});

/// Normalizes the last axis to zero mean and unit variance, then multiplies by `weight` and adds `bias`.
Array layer_norm(const ArrayView& x, const OptionalArray& weight = {}, const OptionalArray& bias = {},
                 double eps = 1e-5, const CallOptions& options = {});
/// Divides the last axis by its root mean square, then multiplies by `weight`.
Array rms_norm(const ArrayView& x, const OptionalArray& weight = {}, double eps = 1e-5,
               const CallOptions& options = {});

/// Returns the Gaussian error linear unit of `x`. `approximate` selects the tanh approximation that GPT-2 uses.
Array gelu(const ArrayView& x, bool approximate = false, const CallOptions& options = {});
/// Returns a row-major copy of `x`, of any dtype, with its axes permuted by `axes`. The default reverses them.
Array transpose(const ArrayView& x, const std::optional<std::vector<int>>& axes = std::nullopt,
                const CallOptions& options = {});
/// Returns the row of `table` for each integer in `ids`. Throws KernelError for an id that is out of range.
Array embedding(const ArrayView& ids, const ArrayView& table, const CallOptions& options = {});

/// Returns `a @ b` as in NumPy: leading axes broadcast, and either operand may be a vector.
Array matmul(const ArrayView& a, const ArrayView& b, const CallOptions& options = {});
/// Returns `softmax(q @ k.T / sqrt(D)) @ v` for shapes (..., L, D), (..., S, D) and (..., S, E). If `causal` is true,
/// query i attends only to keys 0 to i.
Array attention(const ArrayView& q, const ArrayView& k, const ArrayView& v, bool causal = false,
                const CallOptions& options = {});

/// A value for the height axis and one for the width axis.
using HeightWidth = std::array<std::int64_t, 2>;
/// Returns the cross-correlation of `x` of shape (N, C, H, W) with `weight` of shape (F, C, P, Q), plus `bias`.
Array conv2d(const ArrayView& x, const ArrayView& weight, const OptionalArray& bias = {}, HeightWidth stride = {1, 1},
             HeightWidth padding = {}, const CallOptions& options = {});

}  // namespace kiln::ops
