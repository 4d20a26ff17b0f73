"""The `kiln` module in NumPy, with each exception that docs/language.md makes to NumPy's semantics.

The float bound. Kiln may fuse a multiply-add and reassociate a sum, so `+ - *`, sums and products are only compared
where no evaluation order rounds: operands and results must be multiples of `FLOAT_QUANTUM` below `FLOAT_LIMIT` that
their dtype represents. Anything else raises `UnspecifiedResultError`, and the program is discarded. The results are
then equal, except for the sign of zero, and so are those of `/` and casts, which are correctly rounded. A math function
returns an `Approximation`, which can only be stored, and is compared within `MATH_ULPS`.
"""

import functools
import math
import operator
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import numpy_model

# 21 significant bits, which leaves 3 bits of float32 for the partial sums of a reassociated loop.
FLOAT_QUANTUM, FLOAT_LIMIT = 2.0**-4, 2.0**17
SUM_LIMIT = 2.0**24 * FLOAT_QUANTUM
MATH_ULPS = 4
FLOAT32 = np.dtype("float32")
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


class UnspecifiedResultError(Exception):
    """The language allows more than one result."""


@dataclass
class Approximation:
    value: np.ndarray
    absolute_error: np.ndarray


def is_python_number(value):
    return type(value) in (bool, int, float)


def is_float_dtype(dtype):
    return "float" in np.dtype(dtype).name


def is_half_dtype(dtype):
    return is_float_dtype(dtype) and np.dtype(dtype).itemsize == 2


def get_dtype(value):
    return FLOAT32 if type(value) is float else np.asarray(value).dtype


def promote_types(left, right):
    """NumPy 2's promotion, except that float64 is only the result if it is an operand's dtype."""
    dtypes = [get_dtype(value) for value in (left, right) if not is_python_number(value)]
    numbers = [value for value in (left, right) if is_python_number(value)]
    if float_dtypes := {dtype for dtype in dtypes if is_float_dtype(dtype)}:
        return FLOAT32 if len(float_dtypes) == 2 and all(map(is_half_dtype, dtypes)) else np.result_type(*float_dtypes)
    if any(type(number) is float for number in numbers):
        return FLOAT32
    dtype = np.result_type(*dtypes, *numbers)
    if is_float_dtype(dtype):
        raise TypeError("uint64 and a signed integer have no common dtype")
    return dtype


def cast(value, dtype):
    """Integers wrap. A Python int that `dtype` cannot hold raises OverflowError, as in NumPy."""
    dtype, source = np.dtype(dtype), np.asarray(value)
    if dtype.kind in "iu" and type(value) is int:
        return dtype.type(value)
    if dtype.kind in "iu" and is_float_dtype(source.dtype):
        wide, limits = source.astype("float64"), np.iinfo(dtype)
        if not np.all((wide >= limits.min) & (wide < limits.max + 1)):
            raise UnspecifiedResultError("a float is outside the range of an integer dtype")
    return source.astype(dtype)[()]


def require_exact(value, dtype="float64"):
    """Returns `value` as `dtype`."""
    wide = np.asarray(value, "float64")
    if not np.all((abs(wide) < FLOAT_LIMIT) & (wide % FLOAT_QUANTUM == 0) & (wide.astype(dtype) == wide)):
        raise UnspecifiedResultError("float arithmetic may round")
    return wide.astype(dtype)[()]


def apply_to_python_numbers(operation, left, right):
    if operation in (operator.floordiv, operator.mod) and type(right) is int and right == 0:
        return 0
    result = operation(left, right)
    if type(result) is int and not -(2**63) <= result < 2**63:
        raise UnspecifiedResultError("a Python int needs more than 64 bits")
    return result


def apply_binary(operation, left, right):
    """NumPy's own integer division by zero already returns 0."""
    if is_python_number(left) and is_python_number(right):
        return apply_to_python_numbers(operation, left, right)
    if operation is operator.matmul:
        return matmul(left, right)
    has_float = is_float_dtype(get_dtype(left)) or is_float_dtype(get_dtype(right))
    if operation in COMPARISONS and not has_float:
        return operation(left, right)
    dtype = FLOAT32 if operation is operator.truediv and not has_float else promote_types(left, right)
    left, right = cast(left, dtype), cast(right, dtype)
    if is_float_dtype(dtype) and operation not in (*COMPARISONS, operator.truediv, np.minimum, np.maximum):
        return require_exact(operation(require_exact(left), require_exact(right)), dtype)
    return operation(left, right)


def apply_sum(function, tile, *arguments, **keywords):
    if not is_float_dtype(tile.dtype):
        return function(tile, *arguments, **keywords)
    terms = require_exact(tile)
    if np.any(function(abs(terms), *arguments, **keywords) >= SUM_LIMIT):
        raise UnspecifiedResultError("a float sum may round")
    # 16-bit floats accumulate in float32, so they round once.
    return cast(function(terms, *arguments, **keywords), tile.dtype)


def matmul(left, right, acc=None):
    dtype = promote_types(left, right)
    if acc is not None:
        dtype = acc.dtype
    elif dtype.itemsize < 4:
        dtype = FLOAT32 if is_float_dtype(dtype) else np.dtype("int32")
    acc = cast(0, dtype) if acc is None else acc
    if not is_float_dtype(dtype):
        return acc + cast(left, dtype) @ cast(right, dtype)
    left, right, acc = map(require_exact, (left, right, acc))
    if np.any(abs(acc) + abs(left) @ abs(right) >= SUM_LIMIT * FLOAT_QUANTUM):
        raise UnspecifiedResultError("a float sum may round")
    return require_exact(acc + left @ right, dtype)


def apply_extremum(function, tile, axis=None, keepdims=False):
    """The maximum of no elements is the lowest value of the dtype, and the minimum is the highest."""
    if tile.dtype == bool:
        lowest, highest = False, True
    elif is_float_dtype(tile.dtype):
        lowest, highest = -math.inf, math.inf
    else:
        lowest, highest = np.iinfo(tile.dtype).min, np.iinfo(tile.dtype).max
    return function(tile, axis, keepdims=keepdims, initial=lowest if function is np.max else highest)


def approximate(function, value):
    """Functions of integers compute in float32."""
    dtype = get_dtype(value) if is_float_dtype(get_dtype(value)) else FLOAT32
    result, limits = function(cast(cast(value, dtype), "float64")), ml_dtypes.finfo(dtype)
    if not np.all(abs(result) <= float(limits.max)):
        raise UnspecifiedResultError("a math function's result is not finite")
    ulp = np.maximum(abs(result) * float(limits.eps), float(limits.smallest_subnormal))
    # One more for the error of the float64 reference.
    return Approximation(result, (MATH_ULPS + (dtype == "float64")) * ulp)


def where(condition, left, right):
    dtype = promote_types(left, right)
    return np.where(condition, cast(left, dtype), cast(right, dtype))[()]


def check_index(index):
    """A computed negative index is out of range."""
    for component in index if isinstance(index, tuple) else (index,):
        if isinstance(component, int | np.integer | np.ndarray) and np.any(component < 0):
            raise IndexError("a computed index is negative")
    return index


def atomic_update(operation, tensor, index, value):
    """The old values depend on the order of the updates, so they are not returned."""
    for position, operand in np.broadcast(check_index(index), cast(value, tensor.dtype)):
        tensor[position] = apply_binary(operation, tensor[position], operand)


def full(shape, fill_value, dtype="float32"):
    return np.full(shape, cast(fill_value, dtype))


def create_module(block_index, block_count):
    """The `kiln` and `np` of one block of a 1-D grid. The names that are not listed here are NumPy's own."""
    math_functions = ["exp", "exp2", "log", "log2", "log1p", "sqrt", "sin", "cos", "tanh", "erf"]
    return numpy_model.Model(
        **{name: functools.partial(approximate, getattr(numpy_model.kiln, name)) for name in math_functions},
        **{name: getattr(numpy_model.kiln, name) for name in ("copy_in", "gather", "argsort", "range")},
        block_idx=lambda: block_index,
        block_num=lambda: block_count,
        static_range=range,
        number=cast,
        astype=cast,
        where=where,
        matmul=matmul,
        full=full,
        zeros=lambda shape, dtype="float32": full(shape, 0, dtype),
        empty=lambda shape, dtype="float32": full(shape, 0, dtype),
        ones=lambda shape, dtype="float32": full(shape, 1, dtype),
        copy_out=lambda tile, tensor, offsets: numpy_model.copy_out(cast(tile, tensor.dtype), tensor, offsets),
        scatter=lambda tensor, index, value, mask=True: numpy_model.scatter(
            tensor, index, cast(value, tensor.dtype), mask
        ),
        atomic_add=functools.partial(atomic_update, operator.add),
        atomic_max=functools.partial(atomic_update, np.maximum),
        atomic_min=functools.partial(atomic_update, np.minimum),
        maximum=functools.partial(apply_binary, np.maximum),
        minimum=functools.partial(apply_binary, np.minimum),
        sum=functools.partial(apply_sum, np.sum),
        cumsum=functools.partial(apply_sum, np.cumsum),
        max=functools.partial(apply_extremum, np.max),
        min=functools.partial(apply_extremum, np.min),
    )
