"""Checks that each source directory includes only those above it in the table of docs/architecture.md."""

import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]


def read_layers() -> list[Path]:
    """Returns the directories in dependency order."""
    table = (ROOT / "docs" / "architecture.md").read_text().partition("| Directory |")[2].partition("\n\n")[0]
    return [ROOT / "src" / name for name in re.findall(r"^\| `([\w/]+)`", table, re.MULTILINE)]


def find_includes(path: Path) -> Iterator[Path]:
    for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
        yield from (root / name for root in (ROOT / "src", ROOT / "include") if (root / name).exists())


@functools.cache
def is_top_level_api(header: Path) -> bool:
    """Returns whether `header` declares `Device`, on which everything that needs the compiler is built."""
    return header.name == "device.h" or any(map(is_top_level_api, find_includes(header)))


def find_violations(layers: list[Path]) -> Iterator[str]:
    def get_layer(path: Path) -> int:
        """Returns the index of the innermost listed directory that contains `path`."""
        return layers.index(next(parent for parent in path.parents if parent in layers))

    for directory in ("src", "cli", "python/src"):
        for path in sorted(path for path in (ROOT / directory).rglob("*") if path.suffix in (".h", ".cpp")):
            source = path.relative_to(ROOT)
            for header in find_includes(path):
                target = header.relative_to(ROOT)
                if target.parts[0] == "include":
                    if source.parts[1] in ("support", "runtime") and is_top_level_api(header):
                        yield f"{source} is part of the runtime library, but includes {target}"
                elif directory != "src":
                    yield f"{source} must use public headers, but includes {target}"
                elif get_layer(header) > get_layer(path):
                    yield f"{source} includes {target}, which is in a later layer"


if __name__ == "__main__":
    sys.exit("\n".join(find_violations(read_layers())) or None)
