"""Checks that the manual's code runs, its links resolve, and its reference lists every public name."""

import re
import shutil

import pytest
from helpers import ROOT, requires_host
from manual import run_page

import kiln

pytestmark = requires_host

PAGES = [path.relative_to(ROOT) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("architecture", "language", "modules", "ops", "ptx")),
        *(str(page) for page in PAGES if "tutorials" in page.parts),
    ],
)
def test_python_blocks_run(page, tmp_path):
    run_page(page, tmp_path)


def test_shell_blocks_run(tmp_path):
    shutil.copy(ROOT / "examples" / "kernels" / "softmax.py", tmp_path)
    run_page("docs/command.md", tmp_path, "sh")


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]


def test_reference_lists_every_public_name():
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("reference.md", "language.md"))
    assert {name for name in dir(kiln) if not name.startswith("_")} - {*re.findall(r"\w+", pages)} - {
        *kiln.language.DTYPE_NAMES
    } == set()
