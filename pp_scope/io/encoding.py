"""From bytes to lines of text. One call of charset-normalizer names the encoding of whatever is not UTF-8."""

from __future__ import annotations

import codecs
import io
import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pp_scope.errors import InputError
from pp_scope.io import source as limits
from pp_scope.io.cells import warn
from pp_scope.io.source import BLOCK_BYTES, Source, oversized

WESTERN = "cp1252"
_UNMARKED = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_PUNCTUATION = "\u00a0«»„“”‘’…–—•·€£°©®™¿¡".encode(WESTERN)


def detect_encoding(source: Source) -> str | None:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, or None. Valid UTF-8 is kept from the library, which may misjudge it."""
    start = source.start(4096)
    wide = abs(start[::2].count(0) - start[1::2].count(0)) > max(len(start) / 20, 1)
    if not wide and not _first_bad_line(source, "utf-8"):
        return "utf-8"
    from charset_normalizer import from_bytes

    sample = re.sub(rb"[\xd8-\xdf]", b"a", start)  # It could end inside one of UTF-16's surrogate pairs.
    among = ["utf_16", "utf_32", *(_UNMARKED if wide else [WESTERN])]
    match = from_bytes(sample, cp_isolation=among, threshold=math.inf).best()
    return match.encoding if match else None


def choose_encoding(source: Source) -> str:
    """An encoding that decodes the whole file, or an error that names the line where none does."""
    encoding = source.options.encoding or detect_encoding(source)
    guessed = encoding == WESTERN and not source.options.encoding
    if not encoding or (guessed and not _is_western(source)):
        if b"\0" in source.start(4096):
            raise InputError(f"{source.name} is not a text file, nor Parquet or xlsx; if it is text, see `encoding`")
        raise InputError(
            f"{source.name}, line {_first_bad_line(source, 'utf-8')}: a byte that is not UTF-8, in a file that is not "
            "Windows-1252 either; mend that line, or name the encoding with `encoding`, such as cp1251, gbk or sjis"
        )
    if line := _first_bad_line(source, encoding):
        raise InputError(f"{source.name}, line {line}: not valid {encoding}; name the encoding with `encoding`")
    if guessed:
        warn(f"{source.name} is not UTF-8, and was read as Windows-1252; `encoding` names another encoding")
    return encoding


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
