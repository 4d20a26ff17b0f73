"""Kernel source may use any encoding and layout that Python accepts."""

import numpy as np
import pytest
from helpers import run_python

import kiln

BASE_SOURCE = '''import kiln
import math
from math import sqrt
from kiln import maximum as larger

@kiln.jit
def kernel(y, µ=2):
    """Größe:
not indented.
    """
    größe = (µ +  # コメント (
  1_0)
# at the margin
    if größe > 0x3: y[0] = larger(größe, 1) \\
        * sqrt(4.); y[1] = math.pi

    else:
        pass
'''

VARIANTS = {
    "clean": BASE_SOURCE.encode(),
    "tabs": BASE_SOURCE.replace("    ", "\t").encode(),
    "CRLF": BASE_SOURCE.replace("\n", "\r\n").encode(),
    "CR": BASE_SOURCE.replace("\n", "\r").encode(),
    "byte-order mark": BASE_SOURCE.encode("utf-8-sig"),
    "no last newline": BASE_SOURCE.rstrip().encode(),
    "form feed": BASE_SOURCE.replace("\n    else", "\f\n    else").encode(),
    "Latin-1": ("# coding: latin-1\n" + BASE_SOURCE).encode("latin-1", "replace"),
    "postponed annotations": (
        "from __future__ import annotations\n" + BASE_SOURCE.replace("µ=2", "µ: kiln.ConstExpr = 2")
    ).encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_module_encodings_and_line_endings(tmp_path, monkeypatch, variant):
    name = f"módulo_{list(VARIANTS).index(variant)}"
    (tmp_path / f"{name}.py").write_bytes(VARIANTS[variant])
    monkeypatch.syspath_prepend(tmp_path)
    kernels = [__import__(name).kernel]
    if variant != "Latin-1":
        kernels.append(kiln.parse(VARIANTS[variant].decode()))
    for kernel in kernels:
        y = np.zeros(2)
        kernel(y, µ=3)
        assert y.tolist() == [26, np.pi]


def test_error_has_file_line_column_and_excerpt():
    class Indented:
        @staticmethod
        @kiln.jit(
            reuse_alloc=False,
        )
        def kernel(y):
            y["é" == "é"] = {1: 2}

    with pytest.raises(kiln.CompileError) as raised:
        Indented.kernel(np.zeros(2))
    line = Indented.kernel.__wrapped__.__code__.co_firstlineno + 5
    assert (raised.value.file, raised.value.line, raised.value.column) == (__file__, line, 29)
    assert str(raised.value).splitlines()[1:] == ['                y["é" == "é"] = {1: 2}', " " * 32 + "^"]


def test_source_is_captured_at_import(tmp_path):
    output = run_python(tmp_path, """
        @kiln.jit
        def kernel(y):
            y[0] = 1
        open(__file__, "w").write("changed")
        y = np.zeros(1)
        kernel(y)
        print(y[0])
    """)  # fmt: skip
    assert output == "1.0\n"


def test_function_without_source_is_rejected():
    with pytest.raises(kiln.CompileError, match=r"no source for `f`.*kiln\.parse"):
        exec("@kiln.jit\ndef f(): pass", {"kiln": kiln})


SCRIPT = """
import numpy as np
import kiln

SIZE = 3
TABLE = {"a": 1}
TAPS, LATE = [1], 4
GROWN = [1]
GROWN.append(2)
CHANGED = 1
if TABLE:
    CHANGED += 1

class Settings:
    SIZE = 4

@kiln.jit
def fill(y):
    y[:] = VALUE

def main() -> None:
    with np.errstate(all="ignore"):
        SIZE = 5

if __name__ == "__main__":
    fill[SIZE](np.zeros(SIZE))
"""


def test_parse_extracts_kernel_from_script():
    kiln.parse(SCRIPT.replace("VALUE", "SIZE"))(y := np.zeros(2))
    assert (y == 3).all()


@pytest.mark.parametrize(
    ("value", "line"), [("TABLE", 6), ("LATE", 7), ("GROWN[0]", 9), ("CHANGED", 11), ("main()", 22), ("{}", 19)]
)
def test_parse_does_not_execute_script(value, line):
    with pytest.raises(kiln.CompileError, match=f":{line}:"):
        kiln.parse(SCRIPT.replace("VALUE", value))(np.zeros(2))


@pytest.mark.parametrize(
    "lines",
    [
        "N = [1]\ndef change():\n    global N\n    N = [2]\nchange()",
        "N = [1]\nM = N\nM[0] = 2",
        "def change():\n    N[0] = 2\nN = [1]\nchange()",
        "N = ([1],)\nN[0].clear()",
        "N = (1,)\nfrom math import *",
        "N = (1,)\nglobals()['N'] = 2",
        "N = (1,)\nmatch 2:\n    case N: pass",
        "N = (1,)\nfor (M, N) in [(2, 3)]: pass",
        "N = (1,)\nprint(N := 2)",
        "N = [[0] * 4000 for _ in range(4000)]",
    ],
)
def test_possibly_mutated_constant_is_rejected(lines):
    with pytest.raises(kiln.CompileError, match="does not run"):
        kiln.parse(f"import numpy\n{lines}\n@kiln.jit\ndef f(y): y[:] = N[0]\n")(np.zeros(2))


def test_constant_only_read_by_script_is_accepted():
    lines = "N, T = 0, 0\nN = 2\nT = (3,)\nx = np.ones(N)\nx[np.isnan(x)], x[N] = T\nif N > 2: z = 1"
    kernel = "@kiln.jit\ndef f(y): y[:] = np.float32(N) * T[0]\n@functools.cache\ndef g(y): pass"
    kiln.parse(f"import numpy as np\n{lines}\n{kernel}\n")(y := np.zeros(2))
    assert (y == 6).all()


def test_unknown_decorator_is_rejected():
    with pytest.raises(kiln.CompileError, match="supports only the decorator"):
        kiln.parse("@twice\ndef g(a): return a\ndef f(y): y[0] = g(3)\n")


def test_unindented_kernel_statement_is_rejected():
    with pytest.raises(kiln.CompileError, match="move this into a function"):
        kiln.parse("import kiln\n@kiln.jit\ndef f(y):\n    y[0] = 1\ny[1] = 2\n")
