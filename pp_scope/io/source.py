"""From a name to plain bytes on disk: standard input, pipes and compression."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import IO, Any

from pp_scope.errors import InputError

MAX_CELL_CHARACTERS = 20_000_000
MAX_EXPANSION = 200  # Text shrinks 3 to 20 times. A file that grows more than this is refused...
FREE_EXPANSION_BYTES = 256 * 2**20  # ...once it has passed this size.
BLOCK_BYTES = 2**20
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")

_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    limit = max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed)
    if unpacked > limit:
        raise InputError(
            f"{name} expands to more than {limit / 2**20:,.0f} MiB, over {MAX_EXPANSION} times its size; "
            "if that is right, give it uncompressed, as CSV or JSON Lines"
        )


def oversized(place: str) -> InputError:
    return InputError(f"{place}: a cell or line is over the limit of {MAX_CELL_CHARACTERS:,} characters")


def peek(stream: IO[bytes], size: int) -> bytes:
    """The first bytes of a seekable stream, which is left at its start."""
    stream.seek(0)
    start = stream.read(size)
    stream.seek(0)
    return start


@contextmanager
def open_bytes(source: str, name: str) -> Iterator[IO[bytes]]:
    """A seekable, decompressed stream. Whatever is not one already goes through a temporary file."""
    with ExitStack() as stack:
        stream: IO[bytes]
        if source != "-":
            stream = stack.enter_context(_open_file(Path(source)))
        elif sys.stdin is None or sys.stdin.isatty():
            raise InputError("'-' means standard input, but nothing is piped in")
        else:
            stream = sys.stdin.buffer
        if source == "-" or not stream.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            stream = copy
        start = peek(stream, 10)
        for magic, opener in _OPENERS.items():
            if re.match(magic, start):
                plain = stack.enter_context(tempfile.TemporaryFile())
                _decompress(stream, opener, plain, name)
                stream = plain
        stream.seek(0)
        yield stream


def _open_file(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except FileNotFoundError:
        close = get_close_matches(path.name, [other.name for other in path.parent.glob("*")], 1, 0.8)
        hint = f"; did you mean {path.with_name(close[0])}?" if close else ""
        raise InputError(f"{path}: no such file or folder{hint}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _decompress(stream: IO[bytes], opener: Callable[[IO[bytes]], Any], plain: IO[bytes], name: str) -> None:
    packed = stream.seek(0, 2)
    stream.seek(0)
    with opener(stream) as reader:
        while True:
            try:
                block = reader.read(BLOCK_BYTES)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise InputError(f"{name} is compressed, but damaged or cut short ({error})") from None
            if not block:
                return
            plain.write(block)
            check_expansion(name, packed, plain.tell())
