"""Finds the manual's examples, links and headings."""

import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ADDRESS = "127.0.0.1:50051"
FENCE = re.compile(r"^ *(```+|~~~+) *(\S*)[^\n]*\n(.*?)^ *\1$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Example:
    page: str
    line: int
    language: str
    text: str


def examples_in(page):
    """Returns a page's examples. Blocks with no language, or `text`, are formulas or listings."""
    text = page.read_text()
    return [
        Example(page.name, text.count("\n", 0, at.start()) + 1, at[2], textwrap.dedent(at[3]))
        for at in FENCE.finditer(text)
        if at[2] not in ("", "text")
    ]


def links_in(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text()))
    targets = re.findall(r'(?:\]\(|src="|href=")([^\s)"]+)', prose)
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def anchors_in(page):
    """Returns a page's anchors as GitHub makes them: a repeated heading gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}


EXAMPLES = [example for page in PAGES for example in examples_in(page)]
