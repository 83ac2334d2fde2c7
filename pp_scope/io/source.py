"""What every reader starts from and ends with: a name becomes bytes or lines, and rows become blocks of cells."""

from __future__ import annotations

import datetime
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import chain
from operator import length_hint
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from pp_scope.errors import InputError, warn
from pp_scope.io.cells import TEXT, cell_text, is_vector
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import temporary_space

MAX_CELL_CHARACTERS = 20_000_000
MAX_EXPANSION = 200  # Text shrinks 3 to 20 times. A file that grows more than this is refused...
FREE_EXPANSION_BYTES = 256 * 2**20  # ...once it has passed this size.
BLOCK_BYTES = 2**20
BLOCK_CHARACTERS = 8_000_000
WESTERN = "cp1252"

#: A row's number, as a spreadsheet would show it, and its cells.
NumberedRow = tuple[int, list[str]]

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY&SY": "bz2", rb"\xfd7zXZ": "lzma"}
_ENCODINGS = ["utf_8", WESTERN, "utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
#: Nearly any bytes pass for Windows-1252, but these are a zero, a character of UTF-8, or a word in another script.
_NOT_WESTERN = re.compile(rb"\0|[\xc2\xc3][\x80-\xbf]|[\xe2\xef\xf0][\x80-\xbf]{2}|[\xa1-\xff]{4}")
#: JSON often has a whole table on one line, which may then be of any length.
_JSON_TABLE = re.compile(r'\W*(\[\s*\{|\{\s*"[^"]*"\s*:\s*[\[{])')


class Cells(NamedTuple):
    """Some rows, and the number of each in its file."""

    data: pa.Table
    rows: NDArray[np.int64]


class Grid(NamedTuple):
    """Column names, then blocks of rows of that width. ``index`` names the columns that were a frame's index."""

    header: list[str]
    blocks: Iterator[Cells]
    separator: str | None = None
    index: Sequence[str] = ()  # type: ignore[assignment]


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

    def encoding(self) -> str:
        """A form of Unicode or Windows-1252, by the first block that is not plain ASCII. Valid UTF-8 is UTF-8."""
        self.stream.seek(0)
        blocks = iter(lambda: self.stream.read(BLOCK_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or 0 in block), b"")
        while not sample[-1:].isascii() and (more := self.stream.read(4)):  # It must not end inside a character.
            sample += more

        def doubt(match: Any) -> tuple[bool, bool, int, float]:
            is_wider = 4 * str(match).count("\0") > len(str(match))
            return not match.bom, is_wider, min(_ENCODINGS.index(match.encoding), 2), match.chaos

        matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
        found = min(matches, key=doubt).encoding if matches else "utf_8"
        is_unlikely = _NOT_WESTERN.search(sample) if found == WESTERN else 0 not in sample
        return "utf_8" if is_unlikely else found  # If it is not that either, `lines` names the line.

    def as_text(self) -> Source:
        """With its encoding settled, as `lines` needs it."""
        if (encoding := self.options.encoding or self.encoding()) == WESTERN and not self.options.encoding:
            warn(f"{self.name} is not UTF-8, and was read as Windows-1252; `encoding` names another encoding")
        return replace(self, options=replace(self.options, encoding=encoding))

    def lines(self) -> Iterator[str]:
        """From the start of the file, with their ends as written, and without a Markdown fence around them."""
        encoding, limit, fenced, number = self.options.encoding, MAX_CELL_CHARACTERS, False, 1
        try:
            with Path(self.stream.name).open(encoding=encoding, errors="surrogateescape", newline="") as text:
                while line := text.readline(limit + 1):
                    if len(line) > limit:
                        if not _JSON_TABLE.match(line[:999]):
                            raise oversized(f"{self.name}, line {number}")
                        line += text.readline()
                    if not line.isascii():
                        line.encode()  # It fails on a byte that could not be decoded.
                        line = line.lstrip("\ufeff")  # A byte-order mark may start any line of files that were joined.
                    if (fenced or number == 1) and re.fullmatch(r"```\w*\s*" if number == 1 else r"```\s*", line):
                        fenced, line = True, "\n"
                    if line != "\x1a":  # Ctrl-Z ends a DOS file.
                        yield line
                    number += 1
        except LookupError:
            raise InputError(f"`encoding` names {encoding!r}, which is not a known text encoding") from None
        except UnicodeError:
            advice = "mend that line, or name the encoding with `encoding`, such as cp1251, gbk or sjis"
            raise InputError(f"{self.name}, line {number}: not valid text in {encoding}; {advice}") from None

    def check_expansion(self, unpacked: int) -> None:
        limit = FREE_EXPANSION_BYTES
        if unpacked > limit:
            limit = max(limit, MAX_EXPANSION * Path(self.stream.name).stat().st_size)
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
def open_source(path: str, options: ReadOptions, wanted: frozenset[str] = frozenset()) -> Iterator[Source]:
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
    except OSError as error:
        raise InputError(f"cannot read {path}: {str(error.strerror).lower()}") from None


def in_blocks(rows: Iterator[tuple[int, list[Any]]], column: Any = None, weight: int = 1) -> Iterator[Cells]:
    """Rows as blocks, in which a cell takes little more memory than its characters.

    ``column`` makes an array of a column's cells, if they are not all text. A ``weight`` makes the blocks smaller.
    """
    batch, size = [], 0
    for row in chain(rows, [None]):
        if row:
            batch.append(row)
            size += 8 * len(row[1]) + (sum(map(length_hint, row[1])) if column else len("".join(row[1])))
        if batch and (not row or weight * size >= BLOCK_CHARACTERS):
            numbers, cells = zip(*batch, strict=True)
            arrays = [column(each) if column else pa.array(each, TEXT) for each in zip(*cells, strict=True)]
            yield Cells(pa.table(arrays, list(map(str, range(len(arrays))))), np.array(numbers))
            batch, size = [], 0


def typed(values: Sequence[Any], decimal: str | None = None) -> pa.Array:
    """Python's values as numbers, dates or vectors if they all are that, and otherwise as text."""
    kinds = {type(value) for value in values if value is not None and value == value}
    with suppress(pa.ArrowException, OverflowError):
        if kinds <= {int, float} or kinds in ({list}, {datetime.datetime}):
            column = pa.array(values, from_pandas=True)
            if column.type.num_fields == 0 or is_vector(column.type):
                return column
    return pa.array([cell_text(value, decimal) for value in values], TEXT)
