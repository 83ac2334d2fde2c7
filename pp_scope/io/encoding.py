"""From bytes to lines of text."""

from __future__ import annotations

import codecs
import io
import re
import sys
import warnings
from collections.abc import Iterator
from typing import IO

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io import source
from pp_scope.io.source import BLOCK_BYTES, oversized, peek

WESTERN = "cp1252"

_MARKS = (  # UTF-32's little-endian mark begins with UTF-16's, so it goes first.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def choose_encoding(stream: IO[bytes], name: str, given: str | None) -> str:
    """An encoding that decodes the whole stream, or an error that names the line where none does."""
    encoding = given or _marked(peek(stream, 4096))
    failure = _first_failure(stream, encoding or "utf-8")
    if failure is None:
        return encoding or "utf-8"
    line, block = failure
    if encoding:
        raise InputError(f"{name}, line {line}: not valid {encoding}; name the encoding with --encoding")
    if b"\0" in block:
        raise InputError(f"{name} is not a text file, nor Parquet or xlsx")
    # Other encodings seldom form valid UTF-8 by chance, so a large share of it means a mixed file.
    decoded = block.decode("utf-8", "replace")
    broken = decoded.count("\ufffd")
    if len(re.findall(r"[^\x00-\x7f\ufffd]", decoded)) >= broken:
        raise InputError(
            f"{name}, line {line}: a byte that is not UTF-8 in a file that otherwise is; "
            "mend that line, or pass --encoding latin-1 to take every byte as it is"
        )
    # Western text has accents here and there; other scripts have long runs of high bytes.
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", block)))
    if 2 * in_runs < broken and _first_failure(stream, WESTERN) is None:
        return WESTERN
    from charset_normalizer import from_bytes

    guess = from_bytes(block).best()
    hint = f" (it may be {guess.encoding})" if guess else ""
    raise InputError(f"{name}, line {line}: not UTF-8 or Windows-1252; name the encoding with --encoding{hint}")


def text_encoding(stream: IO[bytes], name: str, given: str | None) -> str:
    """`choose_encoding`, with a warning when the answer is a guess."""
    encoding = choose_encoding(stream, name, given)
    if encoding == WESTERN and not given:
        message = f"{name} is not UTF-8, and was read as Windows-1252; --encoding names another encoding"
        warnings.warn(message, ScopeWarning, stacklevel=2)
    return encoding


def read_lines(stream: IO[bytes], name: str, encoding: str, any_length: bool = False) -> Iterator[str]:
    """Lines from the start of the stream, with their ends as written. The stream stays open."""
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding, newline="")
    limit = sys.maxsize - 1 if any_length else source.MAX_CELL_CHARACTERS
    try:
        for number, line in enumerate(iter(lambda: text.readline(limit + 1), ""), 1):
            if len(line) > limit:
                raise oversized(f"{name}, line {number}")
            # A byte-order mark may start any line of files that were joined; Ctrl-Z ends a DOS file.
            if line != "\x1a":
                yield line.lstrip("\ufeff")
    finally:
        if not stream.closed:
            text.detach()


def _marked(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) / 20, 1, 10 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _first_failure(stream: IO[bytes], encoding: str) -> tuple[int, bytes] | None:
    """The line that does not decode, and the block of bytes that holds it."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding") from None
    decoder = codecs.getincrementaldecoder(encoding)()
    stream.seek(0)
    line, previous = 1, b""
    while True:
        block = stream.read(BLOCK_BYTES)
        try:
            line += decoder.decode(block, final=not block).count("\n")
        except UnicodeError as error:
            return line + block[: getattr(error, "start", 0)].count(b"\n"), block or previous
        if not block:
            return None
        previous = block
