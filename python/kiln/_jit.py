"""The `@kiln.jit` decorator."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from kiln import _core
from kiln._errors import CompileError
from kiln._source import get_source


class JitFunction(_core.Kernel):
    """A kernel that wraps a Python function and keeps its name and docstring."""

    __qualname__: str

    def __init__(self, function: Callable[..., Any], reuse_alloc: bool, auto_schedule: bool, num_warps: int) -> None:
        if not isinstance(function, FunctionType):
            raise CompileError(f"`kiln.jit` requires a function defined with `def`, but got {function!r}", "wrong-type")
        super().__init__(function, *get_source(function), bool(reuse_alloc), bool(auto_schedule), num_warps)
        functools.update_wrapper(self, function)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<kiln.jit function {self.__qualname__}>"


@overload
def jit(
    function: Callable[..., Any], /, *, reuse_alloc: bool = True, auto_schedule: bool = True, num_warps: int = 0
) -> JitFunction: ...
@overload
def jit(
    *, reuse_alloc: bool = True, auto_schedule: bool = True, num_warps: int = 0
) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    reuse_alloc: bool = True,
    auto_schedule: bool = True,
    num_warps: int = 0,
) -> JitFunction | Callable[[Callable[..., Any]], JitFunction]:
    """Turns a function in the kernel language into a `Kernel`, which is compiled at its first launch.

    Use it as `@kiln.jit`, or with options as `@kiln.jit(num_warps=4)`.

    Args:
        function: A function defined with `def`, whose source Python can retrieve.
        reuse_alloc: Whether temporaries with disjoint lifetimes may use the same memory.
        auto_schedule: Whether Kiln schedules the loops automatically. If false, they run as written.
        num_warps: The number of warps that a tile is distributed over on a GPU: 1, 2, 4, 8, 16 or 32. With 0,
            Kiln chooses the number.

    Examples:
        ```python
        @kiln.jit
        def add(x, y, out):
            out[:] = x + y


        out = np.empty(4)
        add(np.ones(4), np.ones(4), out)
        ```
    """
    if function is None:
        return functools.partial(JitFunction, reuse_alloc=reuse_alloc, auto_schedule=auto_schedule, num_warps=num_warps)
    return JitFunction(function, reuse_alloc, auto_schedule, num_warps)
