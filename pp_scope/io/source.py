"""From a name to plain bytes on disk: standard input, pipes and compression."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from pp_scope.errors import InputError
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import temporary_space

MAX_CELL_CHARACTERS = 20_000_000
MAX_EXPANSION = 200  # Text shrinks 3 to 20 times. A file that grows more than this is refused...
FREE_EXPANSION_BYTES = 256 * 2**20  # ...once it has passed this size.
BLOCK_BYTES = 2**20

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY&SY": "bz2", rb"\xfd7zXZ": "lzma"}


@dataclass(frozen=True)
class Source:
    """An open file, and what is asked of it. ``wanted`` holds the `name_key` of each column to be looked up."""

    name: str
    stream: IO[bytes]
    options: ReadOptions
    wanted: frozenset[str]

    def start(self, size: int) -> bytes:
        """The first bytes. The stream is left at its start."""
        self.stream.seek(0)
        start = self.stream.read(size)
        self.stream.seek(0)
        return start

    def matching(self, signatures: dict[bytes, str]) -> str | None:
        """What the first pattern that the file starts with stands for."""
        return next((what for start, what in signatures.items() if re.match(start, self.start(512), re.DOTALL)), None)

    @property
    def suffix(self) -> str:
        return Path(re.sub(r"\.(gz|bz2|xz)$", "", self.name.lower())).suffix

    def check_expansion(self, unpacked: int) -> None:
        if unpacked <= FREE_EXPANSION_BYTES:
            return
        limit = max(FREE_EXPANSION_BYTES, MAX_EXPANSION * Path(self.stream.name).stat().st_size)
        if unpacked > limit:
            raise InputError(
                f"{self.name} expands to more than {limit / 2**20:,.0f} MiB, over {MAX_EXPANSION} times its size; "
                "if that is right, give it uncompressed, as CSV or JSON Lines"
            )

    @contextmanager
    def damaged(self, problem: str) -> Iterator[None]:
        """The libraries raise errors of many types on a damaged file."""
        try:
            yield
        except (InputError, MemoryError, Warning):
            raise
        except Exception as error:
            raise InputError(f"{self.name} is {problem} ({' '.join(str(error).split())[:120]})") from None


def oversized(place: str) -> InputError:
    return InputError(f"{place}: a cell or line is over the limit of {MAX_CELL_CHARACTERS:,} characters")


@contextmanager
def open_source(path: str, options: ReadOptions, wanted: frozenset[str]) -> Iterator[Source]:
    """A seekable, decompressed file. Whatever is not one already goes through a temporary file."""
    if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("'-' means standard input, but nothing is piped in")
    with ExitStack() as stack:
        stream = sys.stdin.buffer if path == "-" else stack.enter_context(_open_file(Path(path)))
        if path == "-" or not stream.seekable():
            stream = _copied(stream.read, stack)
        source = Source("standard input" if path == "-" else path, stream, options, wanted)
        if compression := source.matching(_COMPRESSIONS):
            packed = stack.enter_context(import_module(compression).open(stream))
            read = source.damaged("compressed, but damaged or cut short")(packed.read)
            source = replace(source, stream=_copied(read, stack, source.check_expansion))
        yield source


def _copied(read: Callable[[int], bytes], stack: ExitStack, check: Callable[[int], object] = id) -> IO[bytes]:
    with temporary_space(), (path := Path(stack.enter_context(TemporaryDirectory()), "copy")).open("wb") as copy:
        while copy.write(read(BLOCK_BYTES)):
            check(copy.tell())
    return stack.enter_context(path.open("rb"))


def _open_file(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except FileNotFoundError:
        close = get_close_matches(path.name, [other.name for other in path.parent.glob("*")], 1, 0.8)
        hint = f"; did you mean {path.with_name(close[0])}?" if close else ""
        raise InputError(f"{path}: no such file or folder{hint}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
