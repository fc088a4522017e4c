"""Every relative link in the manual leads to a file, and every anchor to a heading."""

import re
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MARKDOWN = MarkdownIt().enable("table")


def _anchors(page):
    """As GitHub makes them from headings."""
    tokens, found = MARKDOWN.parse(page.read_text()), []
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            found.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    return found


def _broken_links(page):
    for block in MARKDOWN.parse(page.read_text()):
        for token in block.children or ():
            link = token.attrGet("href") or token.attrGet("src")
            if not link or (url := urlsplit(link)).scheme:
                continue
            target = page.parent / unquote(url.path) if url.path else page
            if not target.exists() or (url.fragment and url.fragment not in _anchors(target)):
                yield link


def test_every_link_in_the_manual_resolves():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]
    assert ROOT / "docs/reference/commands.md" in pages
    broken = [f"{page.relative_to(ROOT)}: {link}" for page in pages for link in _broken_links(page)]
    assert broken == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `run` step\n\n[a](#the-run-step) [b](page.md#gone) ![c](gone.png) `[d](code)`\n\n"
        "| Page |\n|---|\n| [e](gone.md) |\n"
    )
    assert list(_broken_links(page)) == ["page.md#gone", "gone.png", "gone.md"]
