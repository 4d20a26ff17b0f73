"""Generates a C++ header from the docstrings in the package's stubs, so that each docstring is written only once.

Usage: python generate_docstrings.py OUTPUT_HEADER
"""

import ast
import json
import sys
from collections.abc import Iterator
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parent / "kiln"


def find_docstrings(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yields the qualified name and the C++ string literal of each docstring in `scope`."""
    for node in scope.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and (docstring := ast.get_docstring(node)):
            yield prefix + node.name, json.dumps(docstring, ensure_ascii=False)
        if isinstance(node, ast.ClassDef):
            yield from find_docstrings(node, f"{prefix}{node.name}.")


def parse_stub(module_name: str) -> ast.Module:
    return ast.parse((PACKAGE_DIRECTORY / f"{module_name}.pyi").read_bytes())


def generate_header() -> str:
    """Declares `Schedule_split` for `Schedule.split`, `Device_init` for `Device.__init__`, `ops_sum` and so on."""
    lines = ["#pragma once", "#include <utility>", "namespace kiln::python::docstrings {"]
    for name, literal in [*find_docstrings(parse_stub("_core")), *find_docstrings(parse_stub("ops"), "ops.")]:
        identifier = "_".join(part.strip("_") for part in name.split("."))
        lines.append(f"inline constexpr const char* {identifier} = {literal};")
    lines.append("inline constexpr std::pair<const char*, const char*> language[] = {")
    lines += [
        f'{{"{name}", {literal}}},' for name, literal in find_docstrings(parse_stub("language")) if "." not in name
    ]
    return "\n".join([*lines, "};", "}", ""])


if __name__ == "__main__":
    output_path, header = Path(sys.argv[1]), generate_header()
    # An unchanged header keeps its timestamp, so that the bindings are not recompiled.
    if not output_path.exists() or output_path.read_text("utf-8") != header:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        output_path.write_text(header, "utf-8")
