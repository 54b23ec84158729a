"""MkDocs hooks that add the Markdown files outside docs/ to the site.

Links in the sources are relative to the repository, so that they work on GitHub. They are rewritten for the site.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parents[1]
_SITE_PATHS = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "data/README.md": "data.md",
}
_SOURCE_PATHS = {site_path: source_path for source_path, site_path in _SITE_PATHS.items()}
_RELATIVE_LINK_PATH = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages of `_SITE_PATHS` to `files`."""
    for source_path, site_path in _SITE_PATHS.items():
        files.append(File.generated(config, site_path, abs_src_path=str(_ROOT / source_path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Return `markdown` with its relative links pointing to the site's paths."""
    site_path = page.file.src_uri
    source_directory = posixpath.dirname(_SOURCE_PATHS.get(site_path, f"docs/{site_path}"))

    def rewrite_link(match: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(source_directory, match[0]))
        if target not in _SITE_PATHS and not target.startswith("docs/"):
            return match[0]  # not on the site, which a strict build reports
        site_target = _SITE_PATHS.get(target, target.removeprefix("docs/"))
        return posixpath.relpath(site_target, posixpath.dirname(site_path) or ".")

    return _RELATIVE_LINK_PATH.sub(rewrite_link, markdown)
