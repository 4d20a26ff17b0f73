"""The operator library: softmax, normalisation, matmul, attention, convolution and other common operations."""

from collections.abc import Sequence
from typing import Any, Literal

def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    """Returns `exp(x) / sum(exp(x))` along an axis, computed without overflow.

    Args:
        x: The input array.
        axis: The axis to normalise along. A negative axis counts from the end.
        out: An array that receives the result. It may be `x`.

    Examples:
        ```python
        probabilities = kiln.ops.softmax(np.ones((2, 4), np.float32))
        assert (probabilities == 0.25).all()
        ```
    """

def log_softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    """Returns the natural logarithm of the softmax along an axis.

    Args:
        x: The input array.
        axis: The axis to normalise along.
        out: An array that receives the result. It may be `x`.
    """

def logsumexp(x: Any, axis: int = -1, keepdims: bool = False, *, out: Any = None) -> Any:
    """Returns `log(sum(exp(x)))` along an axis, computed without overflow.

    Args:
        x: The input array.
        axis: The axis to reduce.
        keepdims: Whether the reduced axis remains in the result, with extent 1.
        out: An array that receives the result.
    """

def sum(x: Any, axis: int | None = None, keepdims: bool = False, *, out: Any = None) -> Any:
    """Returns the sum along an axis, or the sum of all elements.

    Args:
        x: An array of floats or integers. The sum of integers has 64 bits.
        axis: The axis to reduce, or None to reduce all axes.
        keepdims: Whether reduced axes remain in the result, with extent 1.
        out: An array that receives the result.
    """

def cumsum(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    """Returns the inclusive prefix sums along an axis.

    Args:
        x: An array of floats or integers. The sums of integers have 64 bits.
        axis: The axis to scan.
        out: An array that receives the result. It may be `x`.
    """

def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None) -> Any:
    """Returns `(x - mean) / sqrt(variance + eps) * weight + bias`, with statistics over the last axis.

    Args:
        x: The input array.
        weight: A vector with one scale factor per element of the last axis, or None.
        bias: A vector with one offset per element of the last axis, or None.
        eps: A constant that is added to the variance.
        out: An array that receives the result. It may be `x`.
    """

def rms_norm(x: Any, weight: Any = None, eps: float = 1e-5, *, out: Any = None) -> Any:
    """Returns `x / sqrt(mean(x * x) + eps) * weight`, with the mean over the last axis.

    Args:
        x: The input array.
        weight: A vector with one scale factor per element of the last axis, or None.
        eps: A constant that is added to the mean square.
        out: An array that receives the result. It may be `x`.
    """

def gelu(x: Any, approximate: Literal["none", "tanh"] = "none", *, out: Any = None) -> Any:
    """Applies the Gaussian error linear unit (GELU) to each element.

    Args:
        x: The input array.
        approximate: "none" for the definition in terms of `erf`, or "tanh" for the approximation that GPT-2 uses.
        out: An array that receives the result. It may be `x`.
    """

def transpose(x: Any, axes: Sequence[int] | None = None, *, out: Any = None) -> Any:
    """Returns a row-major copy of an array with its axes permuted.

    Args:
        x: An array of any dtype.
        axes: For each axis of the result, the corresponding axis of `x`. The default reverses the axes.
        out: An array that receives the result. It must not be `x`.
    """

def embedding(ids: Any, table: Any, *, out: Any = None) -> Any:
    """Returns the row of `table` for each element of `ids`.

    Args:
        ids: An array of integer row indices.
        table: A matrix with one embedding per row.
        out: An array that receives the result, whose shape is `(*ids.shape, table.shape[1])`.

    Raises:
        KernelError: An element of `ids` is out of range.
    """

def matmul(a: Any, b: Any, *, out: Any = None) -> Any:
    """Returns the matrix product `a @ b`. As in NumPy, leading axes broadcast and either operand may be a vector.

    Args:
        a: The left operand, of shape `(..., M, K)` or `(K,)`.
        b: The right operand, of shape `(..., K, N)` or `(K,)`.
        out: An array that receives the result. It may be an operand, unless the result has at most four rows or
            columns.
    """

def attention(q: Any, k: Any, v: Any, causal: bool = False, *, out: Any = None) -> Any:
    """Returns the scaled dot-product attention `softmax(q @ k.mT / sqrt(D)) @ v`.

    Leading axes broadcast. On a GPU, this operator does not use tensor cores.

    Args:
        q: The queries, of shape `(..., L, D)`.
        k: The keys, of shape `(..., S, D)`.
        v: The values, of shape `(..., S, E)`.
        causal: Whether query `i` attends only to keys 0 to `i`.
        out: An array that receives the result, whose shape is `(..., L, E)`. It must not be an input.
    """

def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] = 0,
    *,
    out: Any = None,
) -> Any:
    """Returns the two-dimensional cross-correlation of a batch of images with a set of filters.

    Each combination of stride and filter size is compiled separately.

    Args:
        x: The images, of shape `(N, C, H, W)`.
        weight: The filters, of shape `(F, C, P, Q)`.
        bias: A vector with one offset per filter, or None.
        stride: The stride, as one integer or as a pair for the height and the width.
        padding: The number of zeros added on each side, as one integer or as a pair for the height and the width.
        out: An array that receives the result. It must not be an input.
    """
