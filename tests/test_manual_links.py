"""Every relative link in the README and the manual leads to a file, and to a heading, that exists."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

from tests.support.needs import PROJECT

_FENCED = re.compile(r"^ *(`{3,}).*?^ *\1", re.DOTALL | re.MULTILINE)
_TARGET = re.compile(r"\]\(([^)\s]+)|^\[[^\]]+\]: +(\S+)|(?:href|src)=\"([^\"]+)", re.MULTILINE)


def prose(page):
    return _FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from headings, with a number on each repeat."""
    headings = re.findall(r"^#+ +(.+?) *$", re.sub(r"\]\([^)]*\)", "]", prose(page)), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def broken_links(page):
    for groups in _TARGET.findall(re.sub(r"`[^`\n]*`", "", prose(page))):
        link = urlsplit("".join(groups))
        if link.scheme or link.netloc:
            continue
        file = page.parent / unquote(link.path) if link.path else page
        if not file.exists() or (
            link.fragment and file.suffix == ".md" and link.fragment not in anchors(file)
        ):
            yield link.geturl()


def test_every_relative_link_resolves():
    pages = [PROJECT / "README.md", *(PROJECT / "docs").rglob("*.md")]

    assert [(str(page.relative_to(PROJECT)), link) for page in pages for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The `when` key\n```sh\n# comment\n```\n"
        "[good](a.md#the-when-key) [`code`](#comment) ![gone](b.png) [web](https://example.com/c.md)"
    )

    assert list(broken_links(page)) == ["#comment", "b.png"]
