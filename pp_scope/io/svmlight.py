"""The svmlight format. Labels and groups stay as typed, where scikit-learn's reader would make numbers of them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pp_scope.errors import InputError
from pp_scope.io.cells import Grid, NumberedRow
from pp_scope.io.encoding import read_lines
from pp_scope.io.source import Source

PAIR = re.compile(r"\d{1,18}:[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_LINE = re.compile(r"(?:([^\s:]+)(?:\s+|$))?(?:qid:(\S+)\s*)?(.*)")


def read_svmlight(source: Source) -> Grid:
    """`Table.matrix` turns the features into a sparse matrix."""
    return Grid(["label", "qid", "features"], _rows(source))


def _rows(source: Source) -> Iterator[NumberedRow]:
    for number, line in enumerate(read_lines(source), 1):
        if (content := " ".join(line.partition("#")[0].split())) and (match := _LINE.fullmatch(content)):
            for pair in match[3].split():
                if not PAIR.fullmatch(pair):
                    raise InputError(f"{source.name}, row {number}: {pair[:40]!r} is not index:number")
            yield number, list(match.groups(""))
