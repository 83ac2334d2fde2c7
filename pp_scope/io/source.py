"""What every reader starts from and ends with: a name becomes bytes or lines, and rows become blocks of cells."""

from __future__ import annotations

import datetime
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import filterfalse
from operator import length_hint
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pp_scope.errors import InputError, refusing, warn
from pp_scope.io.cells import cell_text, is_vector, text_array
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import temporary_space

MAX_CELL_CHARACTERS = 20_000_000
MAX_EXPANSION = 200  # Text shrinks 3 to 20 times. A file that grows more than this is refused...
FREE_EXPANSION_BYTES = 256 * 2**20  # ...once it has passed this size.
BLOCK_BYTES = 2**20
BLOCK_CHARACTERS = 4_000_000
WESTERN = "cp1252"

#: A row's number, as a spreadsheet would show it, and its cells.
NumberedRow = tuple[int, list[str]]
#: Some rows as Arrow's columns, and the number of each row in its file.
Cells = tuple[list[pa.Array], NDArray[np.int64]]

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY&SY": "bz2", rb"\xfd7zXZ": "lzma"}
#: Nearly any bytes pass for Windows-1252. These are not in it, or are UTF-8, or a word in another script.
_NOT_WESTERN = re.compile(
    rb"[\0\x81\x8d\x8f\x90\x9d]|[\xc2\xc3][\x80-\xbf]|[\xe2\xef\xf0][\x80-\xbf]{2}|[\xa1-\xff]{4}"
)
#: JSON often has a whole table on one line, which may then be of any length.
_JSON_TABLE = re.compile(r'\W*(\[\s*\{|\{\s*"[^"]*"\s*:\s*[\[{])')


class Grid(NamedTuple):
    """Column names, then blocks of rows of that width. ``index`` names the columns that were a frame's index."""

    header: list[str]
    blocks: Iterator[Cells]
    separator: str | None = None
    index: Sequence[str] = ()  # type: ignore[assignment]


@dataclass(frozen=True)
class Source:
    """A plain file at ``path``, and what is asked of it. ``wanted`` has the `name_key` of each needed column."""

    name: str
    path: Path
    options: ReadOptions
    wanted: frozenset[str]

    def start(self, size: int = 512) -> bytes:
        with self.path.open("rb") as file:
            return file.read(size)

    def matching(self, signatures: dict[bytes, str]) -> str | None:
        """What the first pattern that the file starts with stands for."""
        return next((what for start, what in signatures.items() if re.match(start, self.start(), re.DOTALL)), None)

    @property
    def suffix(self) -> str:
        return Path(re.sub(r"\.(gz|bz2|xz)$", "", self.name.lower())).suffix

    def encoding(self) -> str:
        """The form of Unicode that the first bytes show, unless the first lines beyond ASCII are Windows-1252."""
        form = json.detect_encoding(start := self.start(4096))
        # That needs a mark, or a Latin first letter. UTF-16 also shows in the zeros of spaces, commas and line ends.
        if form == "utf-8" and abs(lean := start[1::2].count(0) - start[::2].count(0)) > 1 + len(start) / 20:
            return "utf-16-le" if lean > 0 else "utf-16-be"
        with self.path.open("rb") as file:
            blocks = iter(lambda: file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES), b"")
            sample = next(filterfalse(bytes.isascii, blocks), b"")
        is_western = form == "utf-8" and "\ufffd" in sample.decode(errors="replace") and not _NOT_WESTERN.search(sample)
        return WESTERN if is_western else form

    def as_text(self) -> Source:
        """With its encoding settled, as `lines` needs it."""
        if self.options.encoding:
            return self
        if (encoding := self.encoding()) == WESTERN:
            warn(f"{self.name} is not UTF-8, and was read as Windows-1252; `encoding` names another encoding")
        return replace(self, options=replace(self.options, encoding=encoding))

    def lines(self) -> Iterator[str]:
        """From the start of the file, with their ends as written, and without a Markdown fence around them."""
        encoding, is_fenced, number = self.options.encoding, self.start(3) == b"```", 1
        try:
            with self.path.open(encoding=encoding, errors="surrogateescape", newline="") as text:
                while line := text.readline(MAX_CELL_CHARACTERS + 1):
                    if len(line) > MAX_CELL_CHARACTERS:
                        if not _JSON_TABLE.match(line[:999]):
                            raise oversized(f"{self.name}, line {number}")
                        line += text.readline()
                    line.encode()  # It fails on a byte that could not be decoded.
                    # A byte-order mark may start any line of files that were joined, and Ctrl-Z ends a DOS file.
                    yield "\n" if is_fenced and re.fullmatch(r"```\w*\s*", line) else line.lstrip("\ufeff\x1a")
                    number += 1
        except LookupError:
            raise InputError(f"`encoding` names {encoding!r}, which is not a known text encoding") from None
        except UnicodeError:
            advice = "mend that line, or name the encoding with `encoding`, such as cp1251, gbk or sjis"
            raise InputError(f"{self.name}, line {number}: not valid text in {encoding}; {advice}") from None

    def check_expansion(self, unpacked: int) -> None:
        if unpacked > (limit := max(FREE_EXPANSION_BYTES, MAX_EXPANSION * self.path.stat().st_size)):
            raise InputError(
                f"{self.name} expands to more than {limit >> 20} MiB, over {MAX_EXPANSION} times its size; "
                "if that is right, give it uncompressed, as CSV or JSON Lines"
            )

    def damaged(self, problem: str) -> Any:
        """Around a library that reads the file, as a context or a decorator."""
        return refusing(f"{self.name} is {problem}")


def oversized(place: str) -> InputError:
    return InputError(f"{place}: a cell or line is over the limit of {MAX_CELL_CHARACTERS:,} characters")


@contextmanager
def open_source(name: str, options: ReadOptions, wanted: frozenset[str] = frozenset()) -> Iterator[Source]:
    """A pipe, or what a compressed file holds, is copied to a temporary file, since the readers make several passes."""

    def copied(read: Callable[[int], bytes], check: Callable[[int], object] = id) -> Source:
        with temporary_space(), (path := Path(stack.enter_context(TemporaryDirectory()), "copy")).open("wb") as copy:
            while copy.write(read(BLOCK_BYTES)):
                check(copy.tell())
        return replace(source, path=path)

    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("'-' means standard input, but nothing is piped in")
    source = Source("standard input" if name == "-" else name, Path(name), options, wanted)
    with ExitStack() as stack:
        try:
            stream = sys.stdin.buffer if name == "-" else stack.enter_context(source.path.open("rb"))
        except OSError as error:
            raise InputError(f"cannot read {name}: {str(error.strerror).lower()}") from None
        if name == "-" or not stream.seekable():
            source = copied(stream.read)
        if compression := source.matching(_COMPRESSIONS):
            with import_module(compression).open(source.path) as packed:
                source = copied(source.damaged("damaged or cut short")(packed.read), source.check_expansion)
        yield source


def in_blocks(rows: Iterator[tuple[int, list[Any]]], column: Callable[..., pa.Array] = text_array) -> Iterator[Cells]:
    """Rows as blocks, in which a cell takes little more memory than its characters. ``column`` makes each array."""
    while True:
        batch, size = [], 0
        while size < BLOCK_CHARACTERS and (row := next(rows, None)):
            batch.append(row)
            size += 8 * len(row[1]) + sum(map(length_hint, row[1]))
        if not batch:
            return
        numbers, cells = zip(*batch, strict=True)
        yield list(map(column, zip(*cells, strict=True))), np.array(numbers)


def typed(values: Sequence[Any], decimal: str | None = None) -> pa.Array:
    """Python's values as numbers, dates or vectors if they all are that, and otherwise as text."""
    kinds = {type(value) for value in values if value is not None and value == value}
    with suppress(pa.ArrowException, OverflowError):
        if kinds <= {int, float} or kinds in ({list}, {datetime.datetime}):
            column = pa.array(values, from_pandas=True)
            if column.type.num_fields == 0 or is_vector(column.type):
                return column
    return text_array(cell_text(value, decimal) for value in values)
