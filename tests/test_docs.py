"""The documentation's Python blocks run, and its links resolve."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "data" / "README.md"])


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def list_python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def read_prose(page):
    """Return `page` without its fenced code, where a comment would look like a heading."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    slugs = Counter(re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-") for heading in headings)
    return [f"{slug}-{index}" if index else slug for slug, count in slugs.items() for index in range(count)]


def list_broken_links(page):
    """Return the relative links of `page` whose file or anchor does not exist."""
    broken_links = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page", [page for page in PAGES if list_python_blocks(page)], ids=get_page_id)
def test_python_blocks_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(list_python_blocks(page)), encoding="utf-8")
    result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve_to_files_and_anchors(page):
    assert list_broken_links(page) == []


def test_link_check_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("# Would a `GPU` help?\n\n```sh\n# comment\n```\n")
    valid = ["#top", "#top-1", "other.md", "other.md#would-a-gpu-help", "https://example.com/#anything"]
    broken = ["#top-2", "missing.md", "other.md#top", "other.md#comment"]
    page = tmp_path / "page.md"
    page.write_text("# Top\n## Top\n" + " ".join(f"[text]({link})" for link in valid + broken))
    assert list_broken_links(page) == broken
