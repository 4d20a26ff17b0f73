"""MkDocs hooks that make the repository's relative links work on the site.

README.md becomes the home page. Each file or directory outside docs/ that a page links to gets a page under source/.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

DOCS_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY_ROOT = DOCS_DIRECTORY.parent
README = REPOSITORY_ROOT / "README.md"

# Code is matched first, so that text such as `kernel[grid](x)` is not parsed as a link.
CODE_OR_LINK = re.compile(r'```.*?```|`[^`\n]*`|(?P<prefix>\]\(|src=")(?!\w+:)(?P<path>[^)"#\s]+)', re.DOTALL)
LEXER_BY_SUFFIX = {".h": "cpp", ".cu": "cuda", ".pyi": "python", ".jl": "julia", ".txt": "text", "": "text"}


def get_site_path(path: Path) -> Path:
    """Returns the location that the repository file `path` has on the site, as a path under docs/."""
    if path == README:
        return DOCS_DIRECTORY / "index.md"
    if path.is_relative_to(DOCS_DIRECTORY):
        return path
    # The infix keeps a directory's page distinct from the directory that holds the pages of its files.
    return DOCS_DIRECTORY / "source" / f"{path.relative_to(REPOSITORY_ROOT)}.view.md"


def rewrite_links(markdown: str, page: Path, linked_paths: list[Path]) -> str:
    """Points the links of `page` at the site's pages, and appends their targets to `linked_paths`."""

    def rewrite_link(match: re.Match[str]) -> str:
        if match["path"] is None:
            return match[0]
        target = ((page if page.is_dir() else page.parent) / match["path"]).resolve()
        if not target.exists() or not target.is_relative_to(REPOSITORY_ROOT):
            raise PluginError(f"{page} links to {match['path']}, which is not in the repository")
        linked_paths.append(target)
        return match["prefix"] + os.path.relpath(get_site_path(target), get_site_path(page).parent)

    return CODE_OR_LINK.sub(rewrite_link, markdown)


def render_source_page(path: Path, linked_paths: list[Path]) -> str:
    """Returns a page that lists a directory or shows a file."""
    if path.is_dir():
        names = sorted(entry.name for entry in path.iterdir() if not re.match(r"\.|__pycache__|.*\.so$", entry.name))
        body = rewrite_links("".join(f"- [`{name}`]({name})\n" for name in names), path, linked_paths)
    else:
        try:
            body = f"````{LEXER_BY_SUFFIX.get(path.suffix, path.suffix[1:])}\n{path.read_text('utf-8')}\n````"
        except UnicodeDecodeError:
            body = "This is a binary file."
    return f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(REPOSITORY_ROOT)}`\n\n{body}\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Rewrites the links in the manual, and adds the home page and the source pages."""
    linked_paths = [README]
    for file in files.documentation_pages():
        file.content_string = rewrite_links(file.content_string, DOCS_DIRECTORY / file.src_uri, linked_paths)
    while linked_paths:
        path = linked_paths.pop()
        uri = get_site_path(path).relative_to(DOCS_DIRECTORY).as_posix()
        if files.get_file_from_path(uri) is None:
            if path == README:
                content = rewrite_links(path.read_text("utf-8"), path, linked_paths)
            else:
                content = render_source_page(path, linked_paths)
            files.append(File.generated(config, uri, content=content))
    return files
