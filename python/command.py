#!/usr/bin/env python
"""Executes the `kiln` binary that is bundled in the package, without importing the package."""

import os
import sys
from importlib.machinery import PathFinder

package = PathFinder.find_spec("kiln")
assert package
assert package.origin
os.execv(os.path.join(os.path.dirname(package.origin), "bin", "kiln"), sys.argv)
