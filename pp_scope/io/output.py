"""Outputs appear whole or not at all, and never in place of an input."""

from __future__ import annotations

import csv
import errno
import functools
import glob
import gzip
import json
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pp_scope.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

_FORMATS = {".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
_MISLEADING = (".xlsx", ".xls", ".json", ".html", ".zip", ".bz2", ".xz", ".ppscope", ".npz", ".arrow", ".feather")
_FORMULA = re.compile(r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a file that replaces ``path`` only if the block ends without an exception.

    A link is followed, and an earlier file keeps its permissions. A device or a pipe cannot be replaced, so it is
    written directly. What a killed run left of this file is removed.
    """
    target = Path(path).resolve()
    start = f".{target.name[:40]}."
    partial = target.with_name(f"{start}{secrets.token_hex(4)}.partial")
    try:
        if is_stream(Path(path)):
            with Path(path).open("wb") as handle:
                yield handle
            return
        for left in target.parent.glob(glob.escape(start) + "????????.partial"):
            with suppress(OSError):
                with left.open("rb") as abandoned:
                    _hold(abandoned)
                left.unlink()
        with partial.open("xb") as handle:
            with suppress(OSError):  # Some file systems have no locks.
                _hold(handle)
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            yield handle
            handle.flush()
            os.fsync(handle.fileno())
        partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = os.fspath(path)
        raise
    finally:
        _remove(partial)


@contextmanager
def locked(*paths: PathLike | None) -> Iterator[None]:
    """Keep other runs from these outputs until the block ends. One that another run holds is refused."""
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        for target, path in {Path(path).resolve(): path for path in paths if path and not is_stream(path)}.items():
            lock = target.with_name(f".{target.name[:200]}.lock")
            try:
                stack.enter_context(FileLock(lock, timeout=0))
            except Timeout:
                raise InputError(f"another run is writing {path}; wait for it, or choose another name") from None
            except OSError as error:
                raise InputError(f"cannot write {path}: {error.strerror}") from None
            stack.callback(_remove, lock)  # While it is still held: filelock does not take a file that is gone.
        yield


@contextmanager
def temporary_space() -> Iterator[None]:
    """Around work in the temporary folder: if it is full or unusable, say which folder that is and what to do."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOENT, errno.EROFS, errno.EACCES):
            raise
        problem = f"{error.strerror} in the temporary folder {tempfile.tempdir or ''}".strip()
        raise OSError(error.errno, f"{problem}; make room, or set TMPDIR to another folder") from None


def _hold(file: IO[Any]) -> None:
    """Fail if a living run has this file open for writing. Windows does not remove such a file anyway."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def file_title(source: PathLike) -> str:
    """A file's name for a report's title, without the folders above it."""
    return "standard input" if source == "-" else Path(source).name or Path(source).resolve().name


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse, before any work is done, output files that cannot be written or would destroy something."""
    sources = set(map(_identity, filter(None, inputs)))
    files = [Path(output) for output in outputs if output is not None and not is_stream(output)]
    for output in files:
        own, folder = _identity(output), output.resolve().parent
        for is_wrong, problem in (
            (own in sources, "it is an input of this command"),
            (sources.intersection(map(_identity, output.resolve().parents)), "it is inside the input folder"),
            (list(map(_identity, files)).count(own) > 1, "it is given for two outputs"),
            (output.is_dir(), "it is a folder"),
            (not folder.is_dir(), f"the folder {output.parent} does not exist"),
            (not all(os.access(each, os.W_OK) for each in (folder, output) if each.exists()), "permission denied"),
        ):
            if is_wrong:
                raise InputError(f"cannot write {output}: {problem}; choose another name for it")


def as_spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula. Numbers are left alone.

    A cell that already looks escaped gets one more apostrophe, so that the rule can be undone exactly.
    """
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def is_stream(path: PathLike) -> bool:
    """Is this standard output, a device or a pipe, which is written to but never replaced?"""
    return path == "-" or Path(path).is_char_device() or Path(path).is_fifo()


def _identity(path: PathLike) -> object:
    """The same for all names of one file. "-" is whatever standard input reads."""
    try:
        status = os.fstat(0) if path == "-" else Path(path).stat()
        return status.st_dev, status.st_ino
    except OSError:
        return Path(path).resolve()


def output_format(path: PathLike) -> str:
    """CSV, unless the name ends as another format's does. Call it before the work, since it may refuse."""
    suffix = Path(str(path).lower().removesuffix(".gz")).suffix
    if suffix in _MISLEADING:
        raise InputError(f"cannot write {path}: a table's name may end in .csv, .tsv, .jsonl or .parquet")
    return _FORMATS.get(suffix, "csv")


def write_frames(path: PathLike, frames: Iterable[pd.DataFrame]) -> None:
    """Write frames of text, numbers, booleans and lists as one table; "-" is standard output, and .gz compresses."""
    kind = output_format(path)
    with ExitStack() as stack:
        stream: Any = sys.stdout.buffer if path == "-" else stack.enter_context(atomic_write(path))
        if str(path).lower().endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        if kind == "parquet":
            _write_parquet(stream, iter(frames))
        elif kind == "jsonl":
            rows = chain.from_iterable(frame.to_dict("records") for frame in frames)
            stream.writelines(f"{json.dumps(row, ensure_ascii=False)}\n".encode() for row in rows)
        else:
            stream.writelines(_delimited(frame, kind, at == 0).encode() for at, frame in enumerate(frames))
        stream.flush()


def _delimited(frame: pd.DataFrame, kind: str, header: bool) -> str:
    shown = frame.rename(columns=as_spreadsheet_text)
    for name, column in shown.items():
        if column.dtype.kind not in "fi":
            shown[name] = column.map(_as_text)
    layout = {"sep": "\t" if kind == "tsv" else ",", "float_format": "%.9g", "lineterminator": "\n", "na_rep": "nan"}
    write = functools.partial(shown.to_csv, index=False, header=header, **layout)
    # Some releases of Python leave a carriage return unquoted.
    return str(write(quoting=csv.QUOTE_ALL) if "\r" in (text := write()) else text)


def _as_text(cell: Any) -> Any:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | bool) else as_spreadsheet_text(cell)


def _write_parquet(stream: IO[bytes], frames: Iterator[pd.DataFrame]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = next(frames)
    fields = pa.Schema.from_pandas(first, preserve_index=False)
    # A column with no rows shows no type, and is text; and likewise one of empty lists.
    text = {pa.null(): pa.string(), pa.list_(pa.null()): pa.list_(pa.string())}
    schema = pa.schema(field.with_type(text.get(field.type, field.type)) for field in fields)
    with pq.ParquetWriter(stream, schema) as writer:
        for frame in chain([first], frames):
            writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))
