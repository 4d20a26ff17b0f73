"""The parts of the tensor expression API that inspect Python functions and their arguments."""

import inspect
import linecache
from collections.abc import Callable, Sequence
from typing import Any

from kiln import _core
from kiln._errors import CompileError, Error


def compute(shape: Any, formula: Callable[..., Any], name: str = "compute") -> _core.Tensor:
    """Defines a tensor whose element at index `(i, j, ...)` is `formula(i, j, ...)`.

    Args:
        shape: The extent of each axis: an integer, a name such as "n", or an expression of other extents.
        formula: A function that takes one index per axis and returns an `Expr` or a number. It is called once,
            with symbolic indices.
        name: The name of the tensor in schedules, printed programs and error messages.

    Examples:
        ```python
        x = kiln.placeholder("n", name="x")
        y = kiln.compute(x.shape, lambda i: x[i] * 2, name="y")
        double = kiln.func([x, y])
        ```
    """
    rank = len(shape) if isinstance(shape, Sequence) and not isinstance(shape, str) else 1
    try:
        bound_indices = inspect.signature(formula).bind(*range(rank)).arguments
    except TypeError as error:
        raise CompileError(f"the formula for `{name}` must take {rank} indices: {error}", "wrong-rank") from None
    index_names = [
        index_name
        for parameter, axes in bound_indices.items()
        for index_name in ([f"{parameter}{axis}" for axis in axes] if isinstance(axes, tuple) else [parameter])
    ]
    code = getattr(formula, "__code__", None)
    file, line = (code.co_filename, code.co_firstlineno) if code else ("<formula>", 1)
    return _core.compute(shape, formula, name, index_names, linecache.getline(file, line).rstrip(), file, line)


def _flatten_sequences(items: list[Any]) -> list[Any]:
    return [axis for item in items if isinstance(item, list | tuple) for axis in item]


def make_host_function(name: str) -> Callable[..., Any]:
    """Returns the Python function for the builtin `name`. Called outside a kernel, it builds a tensor expression."""

    def build_expression(*operands: Any, **keywords: Any) -> Any:
        arguments = [*operands, *keywords.values()]
        if name in ("number", "astype") and len(arguments) == 2:
            return _core.number(*arguments)
        if not any(
            isinstance(value, _core.Expr | _core.Tensor) for value in [*arguments, *_flatten_sequences(arguments[1:])]
        ):
            raise Error(f"`kiln.{name}` only works inside a `@kiln.jit` function or `kiln.compute`", "outside-kernel")
        if name == "gather":
            return _core.gather(*operands, **keywords)
        if name in ("sum", "prod", "max", "min"):
            if len(arguments) != 2 or not {*keywords} <= {"axis"}:
                raise CompileError(
                    f"write `kiln.{name}(value, axis=k)`, with `k` from `kiln.reduce_axis`", "wrong-arguments"
                )
            return _core.reduce(name, *arguments)
        if keywords:
            raise CompileError(f"in a tensor expression, `kiln.{name}` takes no keyword arguments", "wrong-arguments")
        return _core.evaluate(name, operands)

    build_expression.__name__ = build_expression.__qualname__ = name
    return build_expression
