"""Text, HTML and mail: one row for each file or message."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email import message_from_bytes, policy
from itertools import chain, pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from lxml import etree

from pp_scope.errors import warn
from pp_scope.io import source as limits
from pp_scope.io.cells import cell_text
from pp_scope.io.options import MBOX, ReadOptions
from pp_scope.io.source import WESTERN, Grid, Source, in_blocks, open_source, oversized

MAIL_COLUMNS = ["text", "source", "subject", "from", "to", "date"]

# Mail with no telling name, as in a Maildir. A saved web page may have MIME headers too, but has no sender.
_MIME = re.compile(rb"(?=(?:[^\r\n]+\r?\n)*?From:)(?=[\w-]+:)(?:[^\r\n]+\r?\n)*?MIME-Version:", re.IGNORECASE)
_BINARY = re.compile(rb"%PDF|PK\x03\x04|\x89PNG|GIF8|\xff\xd8\xff|\xd0\xcf\x11\xe0|PAR1|.*\0\0\0\0", re.DOTALL)
_DECLARED = re.compile(rb"""(?i)(?:charset|encoding)\s*=\s*["']?([\w-]+)""")
_HTML = re.compile(r"<(?:!doctype\s+html|html|head|body|title)\b", re.IGNORECASE)
#: Charsets that Python does not know, or that mail names when it means a larger one.
_CHARSETS = {rb"windows-(\d{3})": rb"cp\2", rb"gb2312|gbk": b"gb18030", rb"(iso-8859-[68])-[ie]": rb"\2"}
_CHARSETS |= {rb"sjis|shift.jis|windows-31j": b"cp932", rb"ks_c_5601-1987|euc-kr": b"cp949", rb"iso-8859-1": b"cp1252"}
_INLINE = re.compile("a|b|big|em|font|i|small|span|strong|sub|sup|tt|u")
#: The attributes that say how a page looks, or which image it shows.
_LOOKS = re.compile("v?align|[av]?link|bgcolor|border|color|face|size|style|text|background|src")


def read_documents(root: Path, paths: list[Path], options: ReadOptions) -> Grid:
    """Columns ``id`` (the path), ``text``, ``source`` (with its markup) and one for each level of subfolders.

    The first level is also called ``label``. A file named NAME.mbox counts as the folder NAME.
    """
    homes = [[*path.parts[:-1], *[path.stem] * (path.suffix.lower() == ".mbox")] for path in paths]
    depth = max(map(len, homes))
    columns = MAIL_COLUMNS[: None if any(path.suffix.lower() in (".eml", ".mbox") for path in paths) else 2]

    def rows() -> Iterator[list[str]]:
        noted: dict[str, list[str]] = defaultdict(list)
        for path, home in zip(paths, homes, strict=True):
            name, *folders = map(cell_text, map(os.fsencode, [path.as_posix(), *home, *[""] * (depth - len(home))]))
            with open_source(str(root / path), options) as source:
                for copy, cells in enumerate(_documents(source, noted), 1):
                    identity, cells = name + f"#{copy}" * (copy > 1), (cells + [""] * 4)[: len(columns)]
                    yield [identity, *cells, *folders[:1], *folders]
        for what, names in noted.items():
            warn(f"{len(names):,} file(s) {what} (first: {names[0]})")

    levels = [f"folder{level + 1}" for level in range(depth)]
    return Grid(["id", *columns, *["label"][:depth], *levels], in_blocks(enumerate(rows(), 1)))


def _documents(source: Source, noted: dict[str, list[str]]) -> Iterator[list[str]]:
    start = source.start(2**16)
    if source.suffix in (".eml", ".mbox") or re.match(MBOX, start) or _MIME.match(start):
        yield from _mail(source)
    elif _BINARY.match(start[:4096]):
        noted["are not text, and were skipped"].append(source.name)
    elif source.path.stat().st_size > 4 * limits.MAX_CELL_CHARACTERS:
        raise oversized(source.name)
    else:
        markup = _decoded(source, noted)
        is_html = source.suffix in (".html", ".htm", ".xhtml") or _HTML.search(markup[:2048])
        yield [parse_page(markup).text if is_html else markup, markup]


def _decoded(source: Source, noted: dict[str, list[str]]) -> str:
    """One odd file does not stop a folder, unless it contradicts the encoding that the user named."""
    if source.options.encoding:
        return "".join(source.lines())
    raw = source.path.read_bytes()
    for encoding in (json.detect_encoding(raw), *map(bytes.decode, _DECLARED.findall(raw[:4096]))):
        with suppress(UnicodeError, LookupError):
            return raw.decode(encoding)
    noted["are not UTF-8, and were read as Western European; see `encoding`"].append(source.name)
    return raw.decode(WESTERN, "replace")


def read_mbox(source: Source) -> Grid:
    return Grid(MAIL_COLUMNS, in_blocks(enumerate(_mail(source), 1)))


def _mail(source: Source) -> Iterator[list[str]]:
    """`MAIL_COLUMNS` for one message, or for each of an mbox file."""
    lines, is_mbox = list[bytes](), source.suffix != ".eml"
    with source.damaged("not readable mail"), source.path.open(encoding="latin-1", newline="") as file:
        for line, following in pairwise(chain((line.encode("latin-1") for line in file), [b""])):
            # A line of a body may begin with "From " too, but not with a date and a header after it.
            if line.startswith(b"From ") and lines and is_mbox and re.match(MBOX, line + following):
                yield _message(b"".join(lines).removesuffix(b"\n"))
                lines = []
            if lines or line.strip() or not is_mbox:
                lines.append(line[1:] if is_mbox and re.match(rb">+From ", line) else line)
        if lines:
            yield _message(b"".join(lines))


def _header(name: str, value: str) -> Any:
    """The parser gives up on some of spam's headers. Those lose their parameters, or else their value."""
    for text in (value, value.rpartition(";")[0], value.partition(";")[0]):
        with suppress(ValueError, IndexError, AttributeError, TypeError):
            return policy.default.header_factory(name, text)
    return policy.default.header_factory(name, "")


_POLICY = policy.default.clone(header_factory=_header)


def _message(raw: bytes) -> list[str]:
    """The text is the subject and the body. Attachments are left out."""
    for names, known in _CHARSETS.items():
        raw = re.sub(rb"""(?i)(charset=["']?|=\?)(?:x-)?(?:%b)(?![\w-])""" % names, rb"\g<1>" + known, raw)
    message = message_from_bytes(raw.removeprefix(b"\xef\xbb\xbf"), policy=_POLICY)
    headers = [
        message.get(name, "").encode(errors="surrogateescape").decode(errors="replace") for name in MAIL_COLUMNS[2:]
    ]
    markup = text = _body(message, "plain")
    if not text.strip():
        text = parse_page(markup := _body(message, "html")).text
    return [f"{headers[0]}\n\n{text}".strip(), markup, *headers]


def _body(message: Any, kind: str) -> str:
    if (body := message.get_body((kind,))) is None:  # A part with no headers is false.
        return ""
    content: bytes = body.get_payload(decode=True)
    try:  # Mail that says it is ASCII, or says nothing, often is not.
        charset = body.get_content_charset("us-ascii")
        return content.decode() if charset == "us-ascii" else content.decode(charset, "replace")
    except (LookupError, ValueError):
        if charset != "us-ascii" and not content.isascii():
            warn(f"mail in the unknown charset {charset[:40]!r} was read as Western European")
        return content.decode(WESTERN, "replace")


class Page(NamedTuple):
    text: str
    formatting: list[str]


def parse_page(html: str) -> Page:
    """The visible text, and a feature for each nesting (``ul>li``), class, style attribute and image file.

    Broken markup is repaired as a browser would repair it, and plain text is a page too.
    """
    opened: list[str] = []
    pieces, formatting = [], []

    def start(tag: str, attributes: Mapping[str, str]) -> None:
        if opened and opened[-1] != "html":
            formatting.append(f"{opened[-1]}>{tag}")
        for name, given in attributes.items():
            value = " ".join(given.casefold().split())
            if name == "class":
                formatting.extend(f"{tag}.{part}" for part in value.split())
            elif _LOOKS.fullmatch(name):
                formatting.append(f"{tag}[{name}={value.rpartition('/')[2][:60]}]")
        opened.append(tag)
        pieces.append("" if _INLINE.fullmatch(tag) else " ")

    def end(tag: str) -> None:
        del opened[-1:]
        pieces.append("" if _INLINE.fullmatch(tag) else " ")

    def data(text: str) -> None:
        if opened[-1:] not in (["script"], ["style"]):
            pieces.append(text)

    # With the parser's events and no tree, thousands of unclosed tags lose no text.
    events = SimpleNamespace(start=start, end=end, data=data, close=list)
    parser = etree.HTMLParser(target=events, encoding="utf-8", huge_tree=True)
    parser.feed(html.replace("\0", " ").encode(errors="replace") + b" ")
    parser.close()
    return Page(" ".join("".join(pieces).split()), formatting)
