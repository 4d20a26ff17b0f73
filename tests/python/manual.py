"""Runs the code blocks of a page of the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

from helpers import COMMAND, ROOT


def run_page(name, directory, language="python"):
    """Runs all `language` blocks of the page `name` as one script in `directory`."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / name).read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    (directory / "page.py").write_text("\n".join(blocks))
    search_path = os.pathsep.join([str(COMMAND.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [*(["sh", "-e"] if language == "sh" else [sys.executable]), "page.py"],
        cwd=directory,
        env=os.environ | {"PATH": search_path, "KILN_TUNING_DIR": str(directory)},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stderr
