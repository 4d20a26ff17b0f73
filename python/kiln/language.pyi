"""The builtins of the kernel language, for editors, type checkers and the reference manual.

The build copies these docstrings into the package with python/generate_docstrings.py.
"""

import builtins
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

# A scalar, a tile or a view of an array.
_Value: TypeAlias = Any
_Shape: TypeAlias = int | Sequence[int]
_Axes: TypeAlias = int | tuple[int, ...] | None
_Bool: TypeAlias = builtins.bool

class DType(str):
    """An element type, such as `kiln.float32`. It is a string, so NumPy accepts it as a dtype too.

    Inside a kernel, a dtype has the attributes `itemsize`, `kind` and `name`, as in NumPy.
    """

    itemsize: int
    kind: str
    name: str
    def __call__(self, value: _Value) -> _Value:
        """Converts a value to this dtype. It can be called only inside a kernel.

        Args:
            value: A scalar or tile.
        """

class ConstExpr(Any):  # type: ignore[misc]
    """Annotates a parameter whose value is a compile-time constant.

    The argument may be a number, a string, a list, a dtype or a jit function. Each distinct value is compiled
    separately. `ConstExpr[int]` also states the type.
    """

class GlobalAddress(Any):  # type: ignore[misc]
    """Annotates a parameter that takes a contiguous array of any rank, which the kernel views with `global_tensor`."""

class Var(Any):  # type: ignore[misc]
    """Declares the type of an array parameter or a local tensor, as `Var[shape, dtype, role]`.

    An extent in `shape` is an integer or a name. The role is "input", "output" or "inout" for a parameter, and "cache"
    for a local tensor, which may be followed by a memory scope.

    Examples:
        ```python
        @kiln.jit
        def double(x: kiln.Var[("n",), "float32", "input"], y: kiln.Var[("n",), "float32", "output"]):
            for i in range(n):
                y[i] = x[i] * 2
        ```
    """

class Fixed(Any):  # type: ignore[misc]
    """Annotates, in a printed `Func`, a `ConstExpr` parameter whose value is already folded into the body."""

DTYPE_NAMES: tuple[str, ...]
bool: DType
bool_: DType
int8: DType
int16: DType
int32: DType
int64: DType
int_: DType
uint8: DType
uint16: DType
uint32: DType
uint64: DType
float16: DType
bfloat16: DType
float32: DType
float64: DType
e: float
inf: float
nan: float
pi: float
newaxis: None

# Threads.

def thread_idx(axis: int = 0) -> int:
    """Returns the index of this thread in its block.

    Args:
        axis: 0, 1 or 2, for x, y or z.
    """

def block_dim(axis: int = 0) -> int:
    """Returns the number of threads in the block along an axis.

    Args:
        axis: 0, 1 or 2, for x, y or z.
    """

def shared(shape: Any, dtype: Any = "float32") -> Any:
    """Allocates an uninitialised array in shared memory, which all threads of the block can access.

    Args:
        shape: A compile-time shape, or None for a one-dimensional view of the launch's dynamic shared memory.
        dtype: The element type.
    """

def shared_bytes() -> int:
    """Returns the size in bytes of the dynamic shared memory, as given in `kernel[grid, block, shared_bytes]`."""

def sync_threads() -> None:
    """Waits for all threads of the block that have not returned."""

def sync_warp() -> None:
    """Waits for all threads of the warp that have not returned."""

def sync_grid() -> None:
    """Waits for all threads of the grid that have not returned.

    A launch with more than `kernel.max_resident_blocks(block)` blocks raises `LaunchError`.
    """

def shuffle(value: Any, lane: int) -> Any:
    """Returns the `value` of another lane of the warp.

    Args:
        value: The value that this lane provides.
        lane: The index of the source lane, from 0 to 31.
    """

def shuffle_up(value: Any, delta: int) -> Any:
    """Returns the `value` of the lane `delta` below this one, or this lane's `value` if there is no such lane.

    Args:
        value: The value that this lane provides.
        delta: The distance to the source lane.
    """

def shuffle_down(value: Any, delta: int) -> Any:
    """Returns the `value` of the lane `delta` above this one, or this lane's `value` if there is no such lane.

    Args:
        value: The value that this lane provides.
        delta: The distance to the source lane.
    """

def shuffle_xor(value: Any, mask: int) -> Any:
    """Returns the `value` of the lane whose index is this lane's index XOR `mask`.

    Args:
        value: The value that this lane provides.
        mask: The bits of the lane index to invert.
    """

def ballot(flag: Any) -> Any:
    """Returns a uint32 in which bit `i` is set if `flag` is true in lane `i` of the warp.

    Args:
        flag: This lane's predicate.
    """

def warp_any(flag: Any) -> Any:
    """Returns whether `flag` is true in any lane of the warp.

    Args:
        flag: This lane's predicate.
    """

def warp_all(flag: Any) -> Any:
    """Returns whether `flag` is true in all lanes of the warp.

    Args:
        flag: This lane's predicate.
    """

class Extern:
    """The declaration of an external device function. `kiln.extern` returns one."""

    name: str
    result: object
    parameters: list[object]
    def __call__(self, *arguments: Any) -> Any:
        """Calls the function. It can be called only inside a kernel.

        Args:
            *arguments: One value per parameter. If they are tiles, the function is called for each element.
        """

def extern(name: str, result: object, parameters: list[object]) -> Extern:
    """Declares a device function whose definition `kiln.link` provides.

    Args:
        name: The name of the function.
        result: The return type, or None if the function returns no value.
        parameters: The type of each parameter: a dtype, or a pointer type such as "const float32*".

    Examples:
        ```python
        shade = kiln.extern("shade", "float32", ["float32"])
        ```
    """

# The grid and loops.

def block_idx(axis: int = 0) -> int:
    """Returns the index of this block in the grid.

    Args:
        axis: 0, 1 or 2, for x, y or z.
    """

def block_num(axis: int = 0) -> int:
    """Returns the number of blocks in the grid along an axis.

    Args:
        axis: 0, 1 or 2, for x, y or z.
    """

def range(
    *bounds: int,
    unroll_factor: int = 1,
    parallel: _Bool = False,
    independent: _Bool = False,
    bind: str | None = None,
    vectorize: _Bool = False,
    pragma: str | None = None,
) -> Iterable[int]:
    """Iterates like Python's `range`, with annotations for the compiler.

    A schedule prints its decisions as `bind`, `vectorize` and `pragma`. They are checked for legality like the
    corresponding primitives.

    Args:
        *bounds: `stop`, or `start, stop`, or `start, stop, step`.
        unroll_factor: The number of software pipeline stages, from 1 to 16. The CPU prefetches instead.
        parallel: Asserts that no iteration accesses an element of an array argument that another iteration writes.
        independent: Asserts the same for local tensors as well.
        bind: Where the iterations run in parallel, as for `Schedule.parallelize`.
        vectorize: Whether the iterations run in SIMD lanes.
        pragma: The VTA instruction that implements the loop, as for `Schedule.pragma`.
    """

def static_range(*bounds: int) -> list[int]:
    """Returns a range whose loop is fully unrolled, so that the loop variable is a compile-time constant.

    Args:
        *bounds: The arguments of Python's `range`, which must be compile-time constants.
    """

def print(*values: _Value, sep: str = ..., end: str = ...) -> None:
    """Prints values from a kernel. On the CPU, a kernel that prints runs on one thread, so the output is in order.

    Args:
        *values: The strings, scalars and tiles to print.
        sep: The text between values. The default is a space.
        end: The text after the last value. The default is a newline.
    """

# Memory.

def copy_in(tensor: _Value, offsets: _Shape, shape: _Shape, pad_value: _Value = 0) -> _Value:
    """Copies a rectangular region of a tensor into a new tile. The region may extend past any edge of the tensor.

    Args:
        tensor: The array or view to read.
        offsets: The index of the region's first element along each axis.
        shape: The shape of the tile, which must be a compile-time constant.
        pad_value: The value of the elements that are outside `tensor`.

    Examples:
        ```python
        tile = kiln.copy_in(x, [kiln.block_idx() * 8, 0], [8, 128], pad_value=-kiln.inf)
        ```
    """

def copy_out(tile: _Value, tensor: _Value, offsets: _Shape) -> None:
    """Copies a tile into a tensor, and discards the elements that fall outside the tensor.

    Args:
        tile: The values to store.
        tensor: The array or view to write.
        offsets: The index in `tensor` of the tile's first element along each axis.
    """

def global_tensor(ptr: GlobalAddress, shape: _Shape) -> _Value:
    """Returns a row-major view of the start of a buffer.

    Args:
        ptr: A parameter that is annotated with `kiln.GlobalAddress`.
        shape: The shape of the view, which must fit in the buffer.
    """

def require_disjoint(written: _Value, read: _Value) -> None:
    """Makes a launch raise `LaunchError` if two array arguments overlap, even if they are the identical view.

    Args:
        written: An array argument that the kernel writes.
        read: Another array argument.
    """

def span(start: int, extent: int, step: int = 1) -> slice:
    """Returns a slice that is bounds-checked instead of clamped, so that a constant extent stays constant.

    Args:
        start: The first index.
        extent: The number of elements.
        step: The distance between consecutive indices.

    Examples:
        ```python
        tile = x[kiln.span(i * 16, 16)]
        ```
    """

def gather(tensor: _Value, index: _Value, mask: _Value = None, other: _Value = 0) -> _Value:
    """Returns `tensor[index]`, reading only the elements for which `mask` is true.

    Args:
        tensor: The array to read.
        index: An integer or a tile of integers, or a tuple with one of those per axis.
        mask: A boolean scalar or tile. Elements for which it is false are not accessed.
        other: The result where `mask` is false.

    Examples:
        ```python
        indices = start + kiln.arange(16)
        tile = kiln.gather(x, indices, mask=indices < len(x), other=0)
        ```
    """

def scatter(tensor: _Value, index: _Value, value: _Value, mask: _Value = None) -> None:
    """Assigns `tensor[index] = value`, writing only the elements for which `mask` is true.

    Args:
        tensor: The array to write.
        index: An integer or a tile of integers, or a tuple with one of those per axis.
        value: A scalar or tile, which is broadcast with `index`.
        mask: A boolean scalar or tile. Elements for which it is false are not accessed.
    """

def atomic_add(tensor: _Value, index: _Value, value: _Value, mask: _Value = None) -> _Value:
    """Atomically adds `value` to `tensor[index]`, and returns the previous value.

    Args:
        tensor: The array to update.
        index: An integer or a tile of integers, or a tuple with one of those per axis.
        value: A scalar or tile, which is broadcast with `index`.
        mask: A boolean scalar or tile. Elements for which it is false are not accessed.
    """

def atomic_max(tensor: _Value, index: _Value, value: _Value, mask: _Value = None) -> _Value:
    """Atomically replaces `tensor[index]` with `value` if that is greater, and returns the previous value.

    Args:
        tensor: The array to update.
        index: An integer or a tile of integers, or a tuple with one of those per axis.
        value: A scalar or tile, which is broadcast with `index`.
        mask: A boolean scalar or tile. Elements for which it is false are not accessed.
    """

def atomic_min(tensor: _Value, index: _Value, value: _Value, mask: _Value = None) -> _Value:
    """Atomically replaces `tensor[index]` with `value` if that is less, and returns the previous value.

    Args:
        tensor: The array to update.
        index: An integer or a tile of integers, or a tuple with one of those per axis.
        value: A scalar or tile, which is broadcast with `index`.
        mask: A boolean scalar or tile. Elements for which it is false are not accessed.
    """

def atomic_exchange(tensor: _Value, index: _Value, value: _Value, mask: _Value = None) -> _Value:
    """Atomically stores `value` in `tensor[index]`, and returns the previous value.

    Args:
        tensor: The array to update.
        index: An integer or a tile of integers, or a tuple with one of those per axis.
        value: A scalar or tile, which is broadcast with `index`.
        mask: A boolean scalar or tile. Elements for which it is false are not accessed.
    """

def atomic_cas(tensor: _Value, index: _Value, expected: _Value, value: _Value, mask: _Value = None) -> _Value:
    """Atomically stores `value` in `tensor[index]` if that equals `expected`, and returns the previous value.

    Args:
        tensor: The array to update.
        index: An integer or a tile of integers, or a tuple with one of those per axis.
        expected: The value to compare with.
        value: The value to store.
        mask: A boolean scalar or tile. Elements for which it is false are not accessed.
    """

# Element-wise functions.

def abs(x: _Value) -> _Value:
    """Returns the absolute value of each element.

    Args:
        x: A scalar, tile or array.
    """

def ceil(x: _Value) -> _Value:
    """Returns each element rounded up to an integral value.

    Args:
        x: A scalar, tile or array.
    """

def cos(x: _Value) -> _Value:
    """Returns the cosine of each element, which is an angle in radians.

    Args:
        x: A scalar, tile or array.
    """

def erf(x: _Value) -> _Value:
    """Returns the Gauss error function of each element.

    Args:
        x: A scalar, tile or array.
    """

def exp(x: _Value) -> _Value:
    """Returns e raised to the power of each element.

    Args:
        x: A scalar, tile or array.
    """

def exp2(x: _Value) -> _Value:
    """Returns 2 raised to the power of each element.

    Args:
        x: A scalar, tile or array.
    """

def floor(x: _Value) -> _Value:
    """Returns each element rounded down to an integral value.

    Args:
        x: A scalar, tile or array.
    """

def isfinite(x: _Value) -> _Value:
    """Returns whether each element is neither infinite nor NaN.

    Args:
        x: A scalar, tile or array.
    """

def isinf(x: _Value) -> _Value:
    """Returns whether each element is positive or negative infinity.

    Args:
        x: A scalar, tile or array.
    """

def isnan(x: _Value) -> _Value:
    """Returns whether each element is NaN.

    Args:
        x: A scalar, tile or array.
    """

def log(x: _Value) -> _Value:
    """Returns the natural logarithm of each element.

    Args:
        x: A scalar, tile or array.
    """

def log1p(x: _Value) -> _Value:
    """Returns `log(1 + x)` for each element, without loss of accuracy near zero.

    Args:
        x: A scalar, tile or array.
    """

def log2(x: _Value) -> _Value:
    """Returns the base-2 logarithm of each element.

    Args:
        x: A scalar, tile or array.
    """

def logical_not(x: _Value) -> _Value:
    """Returns whether each element is zero.

    Args:
        x: A scalar, tile or array.
    """

def round(x: _Value) -> _Value:
    """Returns each element rounded to the nearest integral value, with ties to even.

    Args:
        x: A scalar, tile or array.
    """

def rsqrt(x: _Value) -> _Value:
    """Returns `1 / sqrt(x)` for each element.

    Args:
        x: A scalar, tile or array.
    """

def sigmoid(x: _Value) -> _Value:
    """Returns the logistic function `1 / (1 + exp(-x))` of each element.

    Args:
        x: A scalar, tile or array.
    """

def sign(x: _Value) -> _Value:
    """Returns -1, 0 or 1 according to the sign of each element, or NaN for NaN.

    Args:
        x: A scalar, tile or array.
    """

def sin(x: _Value) -> _Value:
    """Returns the sine of each element, which is an angle in radians.

    Args:
        x: A scalar, tile or array.
    """

def sqrt(x: _Value) -> _Value:
    """Returns the square root of each element.

    Args:
        x: A scalar, tile or array.
    """

def square(x: _Value) -> _Value:
    """Returns `x * x` for each element.

    Args:
        x: A scalar, tile or array.
    """

def tanh(x: _Value) -> _Value:
    """Returns the hyperbolic tangent of each element.

    Args:
        x: A scalar, tile or array.
    """

def ceildiv(a: _Value, b: _Value) -> _Value:
    """Returns `a / b` rounded up to an integer. It can also be called outside a kernel.

    Args:
        a: The integer dividend.
        b: The integer divisor.
    """

def logical_and(a: _Value, b: _Value) -> _Value:
    """Returns whether both operands are non-zero, element by element.

    Args:
        a: The first operand.
        b: The second operand, which is broadcast with `a`.
    """

def logical_or(a: _Value, b: _Value) -> _Value:
    """Returns whether either operand is non-zero, element by element.

    Args:
        a: The first operand.
        b: The second operand, which is broadcast with `a`.
    """

def maximum(a: _Value, b: _Value) -> _Value:
    """Returns the element-wise maximum of two operands. NaN propagates.

    Args:
        a: The first operand.
        b: The second operand, which is broadcast with `a`.
    """

def minimum(a: _Value, b: _Value) -> _Value:
    """Returns the element-wise minimum of two operands. NaN propagates.

    Args:
        a: The first operand.
        b: The second operand, which is broadcast with `a`.
    """

def power(a: _Value, b: _Value) -> _Value:
    """Returns `a ** b` for each element.

    Args:
        a: The base.
        b: The exponent, which is broadcast with `a`.
    """

def clip(x: _Value, low: _Value, high: _Value) -> _Value:
    """Returns each element clamped to the interval from `low` to `high`.

    Args:
        x: A scalar, tile or array.
        low: The lower bound.
        high: The upper bound.
    """

def where(condition: _Value, a: _Value, b: _Value) -> _Value:
    """Selects elements from `a` or `b`. Both are evaluated, so use a mask to guard a memory access.

    Args:
        condition: A boolean scalar or tile.
        a: The result where `condition` is true.
        b: The result where `condition` is false.
    """

def next_power_of_2(n: int) -> int:
    """Returns the smallest power of two that is at least `n`. It can also be called outside a kernel.

    Args:
        n: An integer.
    """

def number(value: _Value, dtype: Any) -> _Value:
    """Returns a scalar with a given dtype, as in `kiln.number(1, "int8")`.

    Args:
        value: The value to convert.
        dtype: The dtype of the result.
    """

def astype(t: _Value, dtype: Any) -> _Value:
    """Returns the elements converted to another dtype.

    Args:
        t: A scalar, tile or array.
        dtype: The dtype of the result.
    """

def view(t: _Value, dtype: Any) -> _Value:
    """Returns a copy with the bits of each element reinterpreted as another dtype.

    Args:
        t: A scalar, tile or array.
        dtype: A dtype of the same size as the dtype of `t`.
    """

def random(seed: _Value, counter: _Value) -> _Value:
    """Returns uniform float32 values in [0, 1) from the Philox4x32-10 generator, identical on every device.

    Args:
        seed: The 64-bit integer key.
        counter: An integer or a tile of integers. Each counter selects one random number.

    Examples:
        ```python
        noise = kiln.random(seed, kiln.block_idx() * 256 + kiln.arange(256))
        ```
    """

# Creating and reshaping tiles.

def zeros(shape: _Shape, dtype: Any = None, device: Any = None, order: str = "C") -> _Value:
    """Returns a tile of zeros. Outside a kernel, it returns a `kiln.Array`.

    Args:
        shape: The extent of each axis.
        dtype: The element type. The default is float32.
        device: Outside a kernel only, the device to allocate on. The default is the current device.
        order: Outside a kernel only, "C" for row-major or "F" for column-major order.
    """

def empty(shape: _Shape, dtype: Any = None, device: Any = None, order: str = "C") -> _Value:
    """Returns a tile, which is filled with zeros. Outside a kernel, it returns an uninitialised `kiln.Array`.

    Args:
        shape: The extent of each axis.
        dtype: The element type. The default is float32.
        device: Outside a kernel only, the device to allocate on. The default is the current device.
        order: Outside a kernel only, "C" for row-major or "F" for column-major order.
    """

def ones(shape: _Shape, dtype: Any = None) -> _Value:
    """Returns a tile of ones.

    Args:
        shape: The extent of each axis.
        dtype: The element type. The default is float32.
    """

def full(shape: _Shape, fill_value: _Value, dtype: Any = None, device: Any = None, order: str = "C") -> _Value:
    """Returns a tile that is filled with one value. Outside a kernel, it returns a `kiln.Array`.

    Args:
        shape: The extent of each axis.
        fill_value: The value of every element.
        dtype: The element type. The default is the dtype of `fill_value`: float32 for a Python float, and int64 for a
            Python integer.
        device: Outside a kernel only, the device to allocate on. The default is the current device.
        order: Outside a kernel only, "C" for row-major or "F" for column-major order.
    """

def zeros_like(t: _Value, dtype: Any = None) -> _Value:
    """Returns a tile of zeros with the shape of `t`.

    Args:
        t: A tile or array.
        dtype: The element type. The default is the dtype of `t`.
    """

def full_like(t: _Value, fill_value: _Value, dtype: Any = None) -> _Value:
    """Returns a tile with the shape of `t` that is filled with one value.

    Args:
        t: A tile or array.
        fill_value: The value of every element.
        dtype: The element type. The default is the dtype of `t`.
    """

def arange(start: int, stop: int | None = None, step: int = 1, dtype: Any = None) -> _Value:
    """Returns a one-dimensional tile of evenly spaced integers.

    Args:
        start: The first value. If `stop` is omitted, this is the upper bound and the first value is 0.
        stop: The exclusive bound.
        step: The non-zero difference between consecutive values.
        dtype: The element type. The default is int64.
    """

def copy(t: _Value) -> _Value:
    """Returns a tile with the current elements of `t`, which later writes to `t` do not affect.

    Args:
        t: A tile or array.
    """

def ravel(t: _Value) -> _Value:
    """Returns the elements in row-major order as a one-dimensional tile.

    Args:
        t: A tile or array.
    """

def reshape(t: _Value, *shape: _Shape) -> _Value:
    """Returns the elements in row-major order with another shape.

    Unlike in NumPy, the result is a copy. Code that could observe the difference raises `CompileError`.

    Args:
        t: A tile or array.
        *shape: The new extents, as separate arguments or as one tuple. One extent may be -1, and is then inferred.
    """

def transpose(t: _Value, *axes: _Shape) -> _Value:
    """Returns `t` with its axes permuted.

    Args:
        t: A tile or array.
        *axes: For each axis of the result, the corresponding axis of `t`. The default reverses the axes.
    """

def broadcast_to(t: _Value, shape: _Shape) -> _Value:
    """Returns `t` broadcast to a shape.

    Args:
        t: A scalar, tile or array.
        shape: The shape of the result.
    """

def expand_dims(t: _Value, axis: int) -> _Value:
    """Returns `t` with an additional axis of extent 1.

    Args:
        t: A tile or array.
        axis: The index of the new axis in the result.
    """

def squeeze(t: _Value, axis: int) -> _Value:
    """Returns `t` without one of its axes.

    Args:
        t: A tile or array.
        axis: The axis to remove, which must have extent 1.
    """

def concatenate(tiles: Sequence[_Value], axis: int = 0) -> _Value:
    """Joins tiles along an existing axis.

    Args:
        tiles: A list of tiles whose shapes are equal except along `axis`.
        axis: The axis to join along.
    """

def stack(tiles: Sequence[_Value], axis: int = 0) -> _Value:
    """Joins tiles along a new axis.

    Args:
        tiles: A list of tiles of the same shape.
        axis: The index of the new axis in the result.
    """

# Reductions, scans, sorting and matmul.

def sum(t: _Value, axis: _Axes = None, keepdims: _Bool = False, dtype: Any = None) -> _Value:
    """Returns the sum of the elements along axes.

    In a tensor expression, `t` is an `Expr` and `axis` comes from `kiln.reduce_axis`.

    Args:
        t: A tile or array.
        axis: The axis or axes to reduce, or None for all axes.
        keepdims: Whether reduced axes remain in the result, with extent 1.
        dtype: The dtype of the result. The default is the dtype of `t` for floats, and 64 bits for integers.
    """

def prod(t: _Value, axis: _Axes = None, keepdims: _Bool = False, dtype: Any = None) -> _Value:
    """Returns the product of the elements along axes.

    In a tensor expression, `t` is an `Expr` and `axis` comes from `kiln.reduce_axis`.

    Args:
        t: A tile or array.
        axis: The axis or axes to reduce, or None for all axes.
        keepdims: Whether reduced axes remain in the result, with extent 1.
        dtype: The dtype of the result. The default is the dtype of `t` for floats, and 64 bits for integers.
    """

def max(t: _Value, axis: _Axes = None, keepdims: _Bool = False) -> _Value:
    """Returns the maximum along axes. NaN propagates, and the maximum of no elements is the dtype's lowest value.

    Args:
        t: A tile or array.
        axis: The axis or axes to reduce, or None for all axes.
        keepdims: Whether reduced axes remain in the result, with extent 1.
    """

def min(t: _Value, axis: _Axes = None, keepdims: _Bool = False) -> _Value:
    """Returns the minimum along axes. NaN propagates, and the minimum of no elements is the dtype's highest value.

    Args:
        t: A tile or array.
        axis: The axis or axes to reduce, or None for all axes.
        keepdims: Whether reduced axes remain in the result, with extent 1.
    """

def any(t: _Value, axis: _Axes = None, keepdims: _Bool = False) -> _Value:
    """Returns whether any element along axes is non-zero.

    Args:
        t: A tile or array.
        axis: The axis or axes to reduce, or None for all axes.
        keepdims: Whether reduced axes remain in the result, with extent 1.
    """

def all(t: _Value, axis: _Axes = None, keepdims: _Bool = False) -> _Value:
    """Returns whether all elements along axes are non-zero.

    Args:
        t: A tile or array.
        axis: The axis or axes to reduce, or None for all axes.
        keepdims: Whether reduced axes remain in the result, with extent 1.
    """

def mean(t: _Value, axis: _Axes = None, keepdims: _Bool = False) -> _Value:
    """Returns the arithmetic mean along axes. The mean of integers is float32.

    Args:
        t: A tile or array.
        axis: The axis or axes to reduce, or None for all axes.
        keepdims: Whether reduced axes remain in the result, with extent 1.
    """

def var(t: _Value, axis: _Axes = None, keepdims: _Bool = False) -> _Value:
    """Returns the population variance along axes.

    Args:
        t: A tile or array.
        axis: The axis or axes to reduce, or None for all axes.
        keepdims: Whether reduced axes remain in the result, with extent 1.
    """

def argmax(t: _Value, axis: int | None = None, keepdims: _Bool = False) -> _Value:
    """Returns the index of the first maximum along an axis, or of the first NaN if there is one.

    Args:
        t: A tile or array.
        axis: The axis to reduce, or None for an index into the flattened tile.
        keepdims: Whether reduced axes remain in the result, with extent 1.
    """

def argmin(t: _Value, axis: int | None = None, keepdims: _Bool = False) -> _Value:
    """Returns the index of the first minimum along an axis, or of the first NaN if there is one.

    Args:
        t: A tile or array.
        axis: The axis to reduce, or None for an index into the flattened tile.
        keepdims: Whether reduced axes remain in the result, with extent 1.
    """

def cumsum(t: _Value, axis: int | None = None, dtype: Any = None) -> _Value:
    """Returns the inclusive prefix sums along an axis.

    Args:
        t: A tile or array.
        axis: The axis to scan, or None to scan the flattened tile.
        dtype: The dtype of the result. The default is the dtype of `t` for floats, and 64 bits for integers.
    """

def sort(t: _Value, axis: int = -1) -> _Value:
    """Returns a copy that is sorted in ascending order along an axis.

    Args:
        t: A tile or array.
        axis: The axis to sort along.
    """

def argsort(t: _Value, axis: int = -1) -> _Value:
    """Returns the indices that sort `t` in ascending order along an axis.

    Args:
        t: A tile or array.
        axis: The axis to sort along.
    """

def softmax(t: _Value, axis: int = -1) -> _Value:
    """Returns `exp(t) / sum(exp(t))` along an axis, computed without overflow.

    Args:
        t: A tile or array.
        axis: The axis to normalise along.
    """

def log_softmax(t: _Value, axis: int = -1) -> _Value:
    """Returns the natural logarithm of the softmax along an axis.

    Args:
        t: A tile or array.
        axis: The axis to normalise along.
    """

def take_along_axis(t: _Value, indices: _Value, axis: int = -1) -> _Value:
    """Returns the elements of `t` that `indices` selects along an axis.

    Args:
        t: A tile or array.
        indices: A tile of integers with the same rank as `t`, such as the result of `argsort`.
        axis: The axis that `indices` applies to.
    """

def matmul(a: _Value, b: _Value, acc: _Value = None, precision: str = "ieee") -> _Value:
    """Returns `acc + a @ b`.

    Args:
        a: The left operand. As in NumPy, leading axes broadcast and either operand may be a vector.
        b: The right operand.
        acc: The accumulator, whose dtype is that of the result. Without one, the result is float32 for 16-bit floats,
            and int32 for 8-bit and 16-bit integers.
        precision: "ieee", or "tf32" to allow a GPU to use tensor cores for float32 at lower precision. The CPU ignores
            it.

    Examples:
        ```python
        acc = kiln.zeros([64, 64])
        for k in range(0, a.shape[1], 32):
            acc = kiln.matmul(kiln.copy_in(a, [i, k], [64, 32]), kiln.copy_in(b, [k, j], [32, 64]), acc)
        ```
    """
