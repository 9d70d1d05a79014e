"""The manual's pages, and the snippets in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Snippet(NamedTuple):
    line: int  # How many lines of the page come before its code.
    mark: str  # The comment on the line above it.
    language: str
    code: str


def snippets(page):
    text = page.read_text(encoding="utf-8")
    found = []
    for match in _FENCE.finditer(text):
        mark, language, code = match.groups("")
        if language == "console":  # Commands follow a prompt, and the rest is their output.
            language, code = "sh", re.sub(r"(?m)^(\$ |.*)", "", code)
        found.append(Snippet(text.count("\n", 0, match.start(3)), mark, language, code))
    return found


def prose(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))
