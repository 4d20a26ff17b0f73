"""The builtins of the kernel language as Python objects.

The compiler implements them, and language.pyi has their signatures and docstrings.
"""

import math
from types import GenericAlias
from typing import Any

from kiln import _arrays, _compute, _core
from kiln._errors import Error


class DType(str):
    __slots__ = ()


class _Annotation:
    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)


class ConstExpr(_Annotation):
    pass


class GlobalAddress(_Annotation):
    pass


class Var(_Annotation):
    pass


class Fixed(_Annotation):
    pass


class Extern:
    def __init__(self, name: str, result: object, parameters: list[object]) -> None:
        self.name, self.result, self.parameters = name, result, parameters

    def __call__(self, *arguments: Any) -> Any:
        raise Error(f"`{self.name}` can only be called inside a `@kiln.jit` function", "outside-kernel")


def extern(name: str, result: object, parameters: list[object]) -> Extern:
    return Extern(name, result, parameters)


def ceildiv(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_2(n: int) -> int:
    return 1 << (int(n) - 1).bit_length() if n > 1 else 1


_INTEGER_DTYPE_NAMES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPE_NAMES = ("bool", *_INTEGER_DTYPE_NAMES, "float16", "bfloat16", "float32", "float64")

_BUILTINS: dict[str, object] = {
    **{name: globals().get(name) or _compute.make_host_function(name) for name in _core.get_language_names()},
    **{name: getattr(_arrays, name) for name in ("empty", "full", "zeros")},
    **{name: DType(name) for name in DTYPE_NAMES},
    **{name: getattr(math, name) for name in ("e", "inf", "nan", "pi")},
    "bool_": DType("bool"),
    "int_": DType("int64"),
    "newaxis": None,
}
__all__ = ["ConstExpr", "DType", "Fixed", "GlobalAddress", "Var", *_BUILTINS]
globals().update(_BUILTINS)

for _name, _docstring in _core.get_language_docstrings().items():
    globals()[_name].__doc__ = _docstring
