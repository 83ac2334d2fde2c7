"""Web pages: the words that a visitor reads, and the formatting around them. Nothing is fetched."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from lxml import etree

from pp_scope.features.blocks import FeatureRows, listed_block, word_block
from pp_scope.features.tokens import tokenise_all

#: Formatting features are named "html:…", and ``local_columns=["html"]`` names them all.
PREFIX = "html:"

_HIDDEN = frozenset({"script", "style"})
_INLINE = frozenset({"a", "b", "big", "em", "font", "i", "small", "span", "strong", "sub", "sup", "tt", "u"})
_PRESENTATION = frozenset(
    {
        "align",
        "alink",
        "bgcolor",
        "border",
        "color",
        "face",
        "link",
        "size",
        "style",
        "text",
        "valign",
        "vlink",
    }
)
_FILES = frozenset({"background", "src"})


class Page(NamedTuple):
    text: str
    formatting: list[str]


def parse_page(html: str) -> Page:
    """The visible text, and a feature for each nesting (``ul>li``), class, style attribute and image file.

    Broken markup is repaired as a browser would repair it, and plain text is a page too.
    """
    parser = etree.HTMLParser(target=_Reader(), encoding="utf-8", huge_tree=True)
    parser.feed(html.replace("\0", " ").encode(errors="replace") + b" ")
    page: Page = parser.close()
    return page


def as_pages(rows: FeatureRows) -> FeatureRows:
    """Read each text as HTML: its words become the visible ones, and its formatting a block of its own."""
    pages = {key: [parse_page(text) for text in texts] for key, texts in rows.texts.items()}
    texts = {key: [page.text for page in column] for key, column in pages.items()}
    tokens = {key: tokenise_all(column) for key, column in texts.items()}
    blocks = {key: word_block(tokens[key], rows.blocks[key].prefix) for key in pages}
    formatting = ([name for page in row for name in page.formatting] for row in zip(*pages.values(), strict=True))
    blocks[PREFIX] = listed_block("counts", formatting, PREFIX)
    return replace(rows.with_blocks(blocks), texts=dict(texts), tokens=tokens)


class _Reader:
    """Takes the parser's events. With no tree, thousands of unclosed tags lose no text."""

    def __init__(self) -> None:
        self.open: list[str] = []
        self.text: list[str] = []
        self.formatting: list[str] = []

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if self.open and self.open[-1] != "html":
            self.formatting.append(f"{self.open[-1]}>{tag}")
        for name, given in attributes.items():
            value = " ".join(given.casefold().split())
            if name == "class":
                self.formatting += [f"{tag}.{part}" for part in value.split()]
            elif name in _PRESENTATION or name in _FILES:
                self.formatting.append(f"{tag}[{name}={value.rpartition('/')[2][:60]}]")
        self.open.append(tag)
        self._separate(tag)

    def end(self, tag: str) -> None:
        del self.open[-1:]
        self._separate(tag)

    def data(self, text: str) -> None:
        if _HIDDEN.isdisjoint(self.open[-1:]):
            self.text.append(text)

    def close(self) -> Page:
        return Page(" ".join("".join(self.text).split()), self.formatting)

    def _separate(self, tag: str) -> None:
        if tag not in _INLINE:
            self.text.append(" ")
