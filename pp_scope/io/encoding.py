"""From bytes to lines of text. A file is in a form of Unicode, or else in Windows-1252, unless the user says."""

from __future__ import annotations

import codecs
import io
import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from pp_scope.errors import InputError
from pp_scope.io import source as limits
from pp_scope.io.cells import warn
from pp_scope.io.source import BLOCK_BYTES, Source, oversized

WESTERN = "cp1252"
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_PUNCTUATION = "\u00a0«»„“”‘’…–—•·€£°©®™¿¡".encode(WESTERN)


def unicode_form(source: Source) -> str:
    """UTF-8, unless a byte-order mark or a pattern of zeros shows UTF-16 or UTF-32."""
    start = re.sub(rb"[\xd8-\xdf]", b"a", source.start(4096))  # It could end inside a surrogate pair.
    is_marked = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
    if not is_marked and abs(start[::2].count(0) - start[1::2].count(0)) <= max(len(start) / 20, 1):
        return "utf-8"
    match = from_bytes(start, cp_isolation=_WIDE, threshold=math.inf).best()
    return match.encoding if match else "utf_16"  # which then fails, and shows the line


def choose_encoding(source: Source) -> str:
    """An encoding that decodes the whole file, or an error that names the line where none does."""
    encoding = source.options.encoding or unicode_form(source)
    if not (line := _first_bad_line(source, encoding)):
        return encoding
    if source.options.encoding or encoding != "utf-8":
        raise InputError(f"{source.name}, line {line}: not valid {encoding}; name the encoding with `encoding`")
    if _is_western(source):
        warn(f"{source.name} is not UTF-8, and was read as Windows-1252; `encoding` names another encoding")
        return WESTERN
    if b"\0" in source.start(4096):
        raise InputError(f"{source.name} is not a text file, nor Parquet or xlsx; if it is text, see `encoding`")
    raise InputError(
        f"{source.name}, line {line}: a byte that is not UTF-8, in a file that is not Windows-1252 either; "
        "mend that line, or name the encoding with `encoding`, such as cp1251, gbk or sjis"
    )


def _is_western(source: Source) -> bool:
    """Nearly any bytes pass for Windows-1252, but UTF-8 has its telltale pairs, and other scripts have long runs."""
    source.stream.seek(0)
    lines = iter(lambda: source.stream.readline(BLOCK_BYTES), b"")
    text = b"".join(islice((line for line in lines if not line.isascii()), 1000))
    unlike = re.findall(rb"[\xc2\xc3][\x80-\xbf]|[\xe2\xef\xf0][\x80-\xbf]{2,}", text)
    unlike += re.findall(rb"[\x80-\xff]{3,}", text.translate(None, _PUNCTUATION))
    few = 2 * sum(map(len, unlike)) < len(re.findall(rb"[\x80-\xff]", text))
    return few and not text.startswith(codecs.BOM_UTF8) and not _first_bad_line(source, WESTERN)


def _first_bad_line(source: Source, encoding: str) -> int | None:
    line = 1
    source.stream.seek(0)
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # Refuses codecs that give no text, such as base64.
        for text in codecs.iterdecode(iter(lambda: source.stream.read(BLOCK_BYTES), b""), encoding):
            line += text.count("\n")
    except LookupError:
        raise InputError(f"`encoding` names {encoding!r}, which is not a known text encoding") from None
    except UnicodeError as error:
        return line + getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
    return None


def read_lines(source: Source) -> Iterator[str]:
    """Lines from the start of the file, with their ends as written, and without a Markdown fence around them."""
    limit, fenced = limits.MAX_CELL_CHARACTERS, False
    with Path(source.stream.name).open(encoding=source.options.encoding, newline="") as text:
        for number, line in enumerate(iter(lambda: text.readline(limit + 1), ""), 1):
            line = line.lstrip("\ufeff")  # A byte-order mark may start any line of files that were joined.
            if len(line) >= limit and re.match(r'\s*(\[\s*\{|\{\s*"[^"]*"\s*:\s*[\[{])', line):
                line += "" if line.endswith("\n") else text.readline()  # JSON often has a whole table on one line.
            elif len(line) > limit:
                raise oversized(f"{source.name}, line {number}")
            if (fenced or number == 1) and re.fullmatch(r"```\w*\s*" if number == 1 else r"```\s*", line):
                fenced, line = True, "\n"
            if line != "\x1a":  # Ctrl-Z ends a DOS file.
                yield line
