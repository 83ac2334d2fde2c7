"""From bytes to lines of text. What is not UTF-8, and has no byte-order mark, goes to charset-normalizer."""

from __future__ import annotations

import codecs
import io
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
_MARKS = {rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32", rb"\xff\xfe|\xfe\xff": "utf-16", rb"\xef\xbb\xbf": "utf-8"}
_PUNCTUATION = "\u00a0«»„“”‘’…–—•·€£°©®™¿¡".encode(WESTERN)
_SAMPLE_LINES = 1000


def marked_encoding(source: Source) -> str | None:
    """The encoding that a byte-order mark names, or that the NULs of UTF-16 and UTF-32 show."""
    return source.matching(_MARKS) or (_best(source.start(4096), _UNMARKED) if _has_nuls(source) else None)


def _has_nuls(source: Source) -> bool:
    return (start := source.start(4096)).count(0) > max(len(start) / 20, 1)


def choose_encoding(source: Source) -> str:
    """An encoding that decodes the whole file, or an error that names the line where none does."""
    stated = source.options.encoding or marked_encoding(source)
    if not stated and _has_nuls(source):
        raise InputError(f"{source.name} is not a text file, nor Parquet or xlsx")
    if not (line := _first_bad_line(source, stated or "utf-8")):
        return stated or "utf-8"
    if stated:
        raise InputError(f"{source.name}, line {line}: not valid {stated}; name the encoding with `encoding`")
    source.stream.seek(0)
    lines = iter(lambda: source.stream.readline(BLOCK_BYTES), b"")
    sample = list(islice((each for each in lines if not each.isascii()), _SAMPLE_LINES))
    valid = sum(each == each.decode("utf-8", "ignore").encode() for each in sample)
    if valid >= min(len(sample) / 2, 2 + len(sample) / 10):  # More lines than spell UTF-8 by chance.
        raise InputError(
            f"{source.name}, line {line}: a byte that is not UTF-8 in a file whose other lines are; "
            "mend that line, or pass `encoding='latin-1'` to take every byte as it is"
        )
    # Other scripts have long runs of high bytes. Without those, a short line of symbols is no reason to refuse.
    text = b"".join(sample)
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", text.translate(None, _PUNCTUATION))))
    western = 2 * in_runs < len(re.findall(rb"[\x80-\xff]", text)) or _best(text, [WESTERN])
    if western and not _first_bad_line(source, WESTERN):
        warn(f"{source.name} is not UTF-8, and was read as Windows-1252; `encoding` names another encoding")
        return WESTERN
    hint = f" (it may be {guess})" if (guess := _best(text, None)) else ""
    raise InputError(f"{source.name}, line {line}: not UTF-8 or Windows-1252; name the encoding with `encoding`{hint}")


def _best(sample: bytes, among: list[str] | None) -> str | None:
    from charset_normalizer import from_bytes

    match = from_bytes(sample, cp_isolation=among, preemptive_behaviour=False).best()
    return match.encoding if match else None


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
