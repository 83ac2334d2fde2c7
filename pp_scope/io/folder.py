"""A folder of text or HTML files, one row to a file."""

from __future__ import annotations

import codecs
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io.encoding import WESTERN, choose_encoding, read_lines
from pp_scope.io.grid import Record, Rows
from pp_scope.io.options import ReadOptions
from pp_scope.io.source import open_bytes, peek

_BINARY = re.compile(rb"%PDF|PK\x03\x04|\x89PNG|GIF8|\xff\xd8\xff|\xd0\xcf\x11\xe0|PAR1|.*\0\0\0\0", re.DOTALL)
_HTML = re.compile(r"<(?:!doctype\s+html|html|head|body|title)\b", re.IGNORECASE)
_DECLARED = re.compile(rb"""<meta[^>]+charset=["']?([\w-]+)""", re.IGNORECASE)
_INLINE = ("a", "abbr", "b", "code", "em", "font", "i", "mark", "small", "span", "strong", "sub", "sup", "u")


def read_folder(root: Path, options: ReadOptions) -> Rows:
    """Columns ``id`` (the path), ``text``, ``source`` (with its markup) and one per level of subfolders.

    The first level is also called ``label``.
    """
    paths = sorted(_files(root))
    if not paths:
        raise InputError(f"the folder {root} holds no files")
    depth = max(len(path.parts) for path in paths) - 1
    levels = [f"folder{level + 1}" for level in range(depth)]

    def records() -> Iterator[Record]:
        skipped, guessed = [], []
        for number, path in enumerate(paths, 1):
            name = str(root / path)
            with open_bytes(name, name) as stream:
                start = peek(stream, 4096)
                if _BINARY.match(start):
                    skipped.append(name)
                    continue
                try:
                    encoding = choose_encoding(stream, name, options.encoding)
                    guess = encoding == WESTERN and not options.encoding
                except InputError:
                    if options.encoding:
                        raise
                    encoding, guess = "latin-1", True
                if guess:
                    with suppress(InputError):
                        encoding, guess = (
                            choose_encoding(stream, name, _declared(start)),
                            not _declared(start),
                        )
                if guess:
                    guessed.append(name)
                markup = "".join(read_lines(stream, name, encoding))
            is_html = path.suffix.lower() in (".html", ".htm", ".xhtml") or _HTML.search(markup[:2048])
            parts = [os.fsencode(part).decode("utf-8", "backslashreplace") for part in path.parts]
            folders = (parts[:-1] + [""] * depth)[:depth]
            yield (
                number,
                ["/".join(parts), _visible(markup) if is_html else markup, markup, *folders[:1], *folders],
            )
        for names, what in (
            (skipped, "are not text, and were skipped"),
            (guessed, "are not UTF-8, and were read as Western European; see --encoding"),
        ):
            if names:
                warnings.warn(f"{len(names):,} file(s) {what} (first: {names[0]})", ScopeWarning, stacklevel=2)

    return ["id", "text", "source", *["label"][:depth], *levels], records()


def _files(root: Path) -> Iterator[Path]:
    """Regular files, without hidden ones and systems' litter. Links are followed, but not back up."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        above = {
            path.resolve()
            for path in (here, *here.resolve().parents, *here.parents[: len(here.parts) - len(root.parts)])
        }
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith(".") and name != "__MACOSX" and (here / name).resolve() not in above
        ]
        for name in files:
            path = Path(folder, name)
            if not name.startswith(".") and name not in ("Thumbs.db", "desktop.ini") and path.is_file():
                yield path.relative_to(root)


def _declared(start: bytes) -> str | None:
    match = _DECLARED.search(start)
    try:
        return codecs.lookup(match[1].decode()).name if match else None
    except LookupError:
        return None


def _visible(markup: str) -> str:
    from lxml import etree

    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    page = etree.fromstring(markup.encode(), parser) if markup.strip() else None
    if page is None:
        return ""
    etree.strip_elements(page, "script", "style", "template", with_tail=False)
    etree.strip_tags(page, *_INLINE)
    return " ".join(" ".join(page.itertext()).split())
