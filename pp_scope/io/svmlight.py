"""The svmlight format. Labels and groups stay as typed, where scikit-learn's reader would make numbers of them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pp_scope.errors import InputError
from pp_scope.io.cells import Grid, NumberedRow, in_blocks
from pp_scope.io.encoding import read_lines
from pp_scope.io.source import Source

PAIR = re.compile(r"(\d{1,9}):[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_LINE = re.compile(r"(?:([^\s:]+)(?:\s+|$))?(?:qid:(\S+)\s*)?(.*)")


def read_svmlight(source: Source) -> Grid:
    """`Table.matrix` gives the features to scikit-learn, which wants each row's in order."""
    return Grid(["label", "qid", "features"], in_blocks(_rows(source)))


def _rows(source: Source) -> Iterator[NumberedRow]:
    for number, line in enumerate(read_lines(source), 1):
        if (content := " ".join(line.partition("#")[0].split())) and (match := _LINE.fullmatch(content)):
            pairs: dict[int, str] = {}
            for pair in match[3].split():
                if not (found := PAIR.fullmatch(pair)) or pairs.setdefault(int(found[1]), pair) is not pair:
                    problem = "repeats an index" if found else "is not index:number, with an index of up to 9 digits"
                    raise InputError(f"{source.name}, row {number}: {pair[:40]!r} {problem}")
            yield number, [*match.groups("")[:2], " ".join(pairs[index] for index in sorted(pairs))]
