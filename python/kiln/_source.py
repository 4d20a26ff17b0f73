"""Retrieves the source, closure, annotations and defaults of a Python function for the compiler."""

import functools
import inspect
import linecache
import re
import unicodedata
import warnings
from collections.abc import Hashable, Iterator
from importlib.machinery import SourceFileLoader
from types import CellType, CodeType, FunctionType

from kiln._errors import CompileError


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _walk_code(constant)


def _compute_fingerprint(value: object) -> Hashable:
    """Code objects themselves are unequal if they hold a NaN, or if only one has column numbers."""
    if isinstance(value, tuple):
        return tuple(map(_compute_fingerprint, value))
    if not isinstance(value, CodeType):
        return repr(value) if isinstance(value, float | complex) else (type(value), value)
    names = value.co_name, value.co_names, value.co_varnames, value.co_freevars
    return value.co_firstlineno, value.co_code, names, _compute_fingerprint(value.co_consts)


@functools.lru_cache(16)
def _compute_file_fingerprints(text: str, file: str) -> frozenset[Hashable]:
    # The import has already reported any warnings.
    with warnings.catch_warnings(action="ignore"):
        try:
            return frozenset(map(_compute_fingerprint, _walk_code(compile(text, file, "exec", dont_inherit=True))))
        except (SyntaxError, ValueError):
            return frozenset()


def _matches_source(function: FunctionType, file_lines: list[str]) -> bool:
    code, namespace = function.__code__, function.__globals__
    if type(namespace.get("__loader__")) is SourceFileLoader and namespace.get("__file__") == code.co_filename:
        return _compute_fingerprint(code) in _compute_file_fingerprints("".join(file_lines), code.co_filename)
    # Other loaders, such as pytest's and IPython's, rewrite the code, so only the name can be compared.
    headers = (re.match(r"\s*(?:async\s+)?def\s+([^\s(\[]+)", line) for line in file_lines[code.co_firstlineno - 1 :])
    header = next(filter(None, headers), None)
    return header is not None and unicodedata.normalize("NFKC", header[1]) == code.co_name


def get_source(function: FunctionType) -> tuple[str, str, int]:
    """Returns the source text of `function`, its file name and its first line number."""
    code = function.__code__
    if code.co_name == "<lambda>":
        raise CompileError("a kernel cannot be a lambda; write it with `def`", "unsupported-syntax")
    linecache.checkcache(code.co_filename)
    file_lines = linecache.getlines(code.co_filename, function.__globals__)
    if not file_lines:
        raise CompileError(
            f"there is no source for `{code.co_name}`; define it in a file, or pass its text to `kiln.parse`",
            "no-source",
        )
    if not _matches_source(function, file_lines):
        raise CompileError(
            f"the source of `{code.co_name}` does not match its code: {code.co_filename!r} has changed since it was "
            "imported; reload the module or restart Python",
            "source-changed",
        )
    return "".join(inspect.getblock(file_lines[code.co_firstlineno - 1 :])), code.co_filename, code.co_firstlineno


def find_closure_cell(function: FunctionType, name: str) -> CellType | None:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)).get(name)


def get_evaluated_annotations(function: FunctionType) -> dict[str, object]:
    """Returns the annotations of `function` that are not strings."""
    return {name: value for name, value in function.__annotations__.items() if not isinstance(value, str)}


def get_defaults(function: FunctionType) -> dict[str, object]:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    trailing = zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
    return dict(trailing) | (function.__kwdefaults__ or {})
