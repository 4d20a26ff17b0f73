"""Classifies the Python objects that python/src/constants.cpp does not convert directly."""

import builtins
import math
import sys
from types import FunctionType, GenericAlias, ModuleType
from typing import Any

from kiln import language


def classify_value(value: Any) -> tuple[object, ...]:
    """Returns a tuple of a kind and its payload.

    - `("builtin", value)`: an equivalent value of a built-in Python type.
    - `("symbol", path)`: a module or function of the kernel language, such as "kiln.exp".
    - `("dtype", name)`: a dtype.
    - `(dtype_name, number)`: a typed scalar.
    - `("bytes", description, contents)`: a struct or an address that is passed by value.
    - `("opaque", description)`: a value that a kernel cannot use.
    """
    if isinstance(value, language.Extern):
        return "builtin", (language.extern, value.name, value.result, value.parameters)
    if isinstance(value, language.DType):
        return "dtype", str(value)
    if isinstance(value, GenericAlias):
        return "builtin", (value.__origin__, *value.__args__)
    if isinstance(value, ModuleType) and value.__name__ in ("kiln", "kiln.language", "math", "numpy"):
        return "symbol", value.__name__.partition(".")[0]
    return (
        _classify_array_library_value(value)
        or _classify_builtin_subclass(value)
        or _classify_symbol(value)
        or _classify_struct_or_address(value)
        or ("opaque", _describe_value(value))
    )


def view_as_scalars(array: Any) -> Any:
    """Views a NumPy array of structs or complex numbers as flat scalars, or as bytes if their types differ."""
    numpy = sys.modules.get("numpy")
    if not numpy or not isinstance(array, numpy.ndarray) or array.dtype.hasobject or not array.flags.forc:
        return array
    if array.dtype.kind == "c":
        return array.ravel("K").view(array.real.dtype)
    if not array.dtype.names or not array.dtype.isnative:
        return array
    scalar, *other_scalars = _get_scalar_dtypes(array.dtype)
    return array.ravel("K").view("uint8" if other_scalars or array.itemsize % scalar.itemsize else scalar)


def _get_scalar_dtypes(dtype: Any) -> set[Any]:
    return (
        {scalar for name in dtype.names for scalar in _get_scalar_dtypes(dtype[name].base)} if dtype.names else {dtype}
    )


def _classify_struct_or_address(value: Any) -> tuple[str, str, bytes] | None:
    if ctypes := sys.modules.get("ctypes"):
        if isinstance(value, ctypes.c_void_p | ctypes._Pointer):
            return "bytes", "a raw address", bytes(value)
        if isinstance(value, ctypes.Structure | ctypes.Union):
            return "bytes", "a struct", bytes(value)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.void):
        return "bytes", "a struct", value.tobytes()
    return None


def _classify_array_library_value(value: Any) -> tuple[str, object] | None:
    if numpy := sys.modules.get("numpy"):
        if isinstance(value, numpy.generic) and value.dtype.name in language.DTYPE_NAMES:
            return value.dtype.name, value.item()
        if isinstance(value, numpy.dtype):
            return "dtype", value.name
        if isinstance(value, type) and issubclass(value, numpy.generic):
            return "dtype", value.__name__
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.dtype):
        return "dtype", str(value).removeprefix("torch.")
    return None


def _classify_builtin_subclass(value: Any) -> tuple[str, object] | None:
    """Converts an instance of a subclass of str, int or float, such as a member of an `IntEnum`."""
    if isinstance(value, str):
        return "builtin", value.encode(errors="replace").decode()
    return next((("builtin", base(value)) for base in (int, float) if isinstance(value, base)), None)


def _classify_symbol(value: Any) -> tuple[str, object] | None:
    name = getattr(value, "__name__", None) if callable(value) else None
    modules = {"kiln.": language, "": builtins, "math.": math, "numpy.": sys.modules.get("numpy")}
    for prefix, module in modules.items():
        if isinstance(name, str) and module and vars(module).get(name) is value:
            return "symbol", prefix + name
    return None


def _describe_value(value: Any) -> str:
    if isinstance(value, FunctionType):
        return f"the Python function `{value.__name__}` (decorate it with `@kiln.jit`)"
    return f"a Python `{type(value).__name__}`"
