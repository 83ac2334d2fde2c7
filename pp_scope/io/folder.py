"""A folder: either one table in many parts, as Spark, Dask and Arrow write it, or a file for each row."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from pp_scope.errors import InputError
from pp_scope.io.cells import TEXT, Cells, Grid, distinct_names, name_key, warn
from pp_scope.io.formats import read_file
from pp_scope.io.options import ReadOptions
from pp_scope.io.source import open_source

_LITTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini")
_PART = re.compile(r".*\.(parquet|parq|pq|arrow|feather)|part[-.]\d.*\.(csv|tsv|jsonl?)(\.gz|\.bz2)?", re.IGNORECASE)


def read_folder(root: Path, options: ReadOptions, wanted: frozenset[str]) -> tuple[str, Grid]:
    paths = sorted(_files(root))
    if not paths:
        raise InputError(f"the folder {root} holds no files")
    if (root / "_delta_log").exists():
        raise InputError(f"{root} is a Delta table, whose files also hold deleted rows; export it as Parquet")
    data = [path for path in paths if not any(part.startswith("_") and "=" not in part for part in path.parts)]
    parts = [path for path in data if (root / "_SUCCESS").exists() or _is_part(root / path)]
    if 2 * len(parts) < len(data) or not (parts or (root / "_SUCCESS").exists()):
        from pp_scope.io.documents import read_documents

        return "folder", read_documents(root, paths, options)
    if others := sorted(set(data) - set(parts)):
        warn(f"{len(others):,} file(s) are no part of the table, and were skipped (first: {root / others[0]})")
    parts = [path for path in parts if (root / path).stat().st_size]
    parts.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))  # 2 before 10
    names, index, separator = dict[str, str](), list[str](), None
    for path in parts:
        with open_source(str(root / path), options, wanted) as source:
            _, (header, _, separator, own_index) = read_file(source)
        index += own_index
        for named in (header, _partitions(path)):
            names |= {key: name for key, name in zip(_keys(named), named, strict=True) if key not in names}

    def blocks() -> Iterator[Cells]:
        start = 1
        for path in parts:
            with open_source(str(root / path), options, wanted) as source:
                (_, grid), partitions = read_file(source), _partitions(path)
                for data, rows in grid.blocks:
                    shared = [pa.repeat(pa.scalar(value, TEXT), len(rows)) for value in partitions.values()]
                    own = dict(zip(_keys(partitions) + _keys(grid.header), shared + data.columns, strict=True))
                    data = pa.table([own.get(key, pa.nulls(len(rows))) for key in names], list(names.values()))
                    yield Cells(data, np.arange(start, start := start + len(rows)))

    return "parts", Grid(list(names.values()), blocks(), separator, index)


def _keys(header: Iterable[str]) -> list[str]:
    """What matches a column across parts."""
    return list(distinct_names(map(name_key, header)))


def _is_part(path: Path) -> bool:
    if path.suffix:
        return bool(_PART.fullmatch(path.name))
    with path.open("rb") as file:  # Hive and Athena give their Parquet files no suffix.
        return file.read(5) == b"PAR1\x15"


def _partitions(path: Path) -> dict[str, str]:
    """The columns that folders such as site=007 stand for. Arrow's own reader would make 7 of that."""
    pairs = (map(unquote, part.split("=", 1)) for part in path.parts[:-1] if "=" in part)
    return {name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs}


def _files(root: Path) -> Iterator[Path]:
    """Regular files, without hidden ones and systems' litter. Links are followed, but not back up."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder).relative_to(root)
        above = {(root / path).resolve() for path in (here, *here.parents)} | set(Path(folder).resolve().parents)
        subfolders[:] = [n for n in subfolders if not _LITTER.fullmatch(n) and Path(folder, n).resolve() not in above]
        yield from (here / name for name in files if not _LITTER.fullmatch(name) and Path(folder, name).is_file())
