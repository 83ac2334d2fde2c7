"""The input, sorted into scopes on disk, so that only the scopes in work need to be in memory."""

from __future__ import annotations

import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from itertools import count
from typing import IO

from pp_scope.batch.memory import estimate_bytes, show_bytes
from pp_scope.batch.rows import Rows
from pp_scope.batch.work import FAILED, Task

NO_SCOPE = "flat: the row has no scope"


class Spool:
    """Pieces of scopes in a temporary file, which has no name and so is this process's alone."""

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._pieces: dict[str, list[int]] = defaultdict(list)
        self._bytes: Counter[str] = Counter()
        self.rows = 0

    def close(self) -> None:
        self._file.close()

    @property
    def names(self) -> list[str]:
        """The scopes, in order of first appearance."""
        return list(self._pieces)

    def add(self, chunk: Rows, n_classes: int) -> None:
        for name, piece in chunk.by_scope():
            self._pieces[name].append(self._file.tell())
            self._bytes[name] += estimate_bytes(piece, n_classes)
            pickle.dump(piece, self._file, pickle.HIGHEST_PROTOCOL)
        self.rows += len(chunk)

    def tasks(self, budget: int, finished: Container[str]) -> Iterator[Task]:
        """The largest first, so that no worker is left with a long scope when the others are done.

        Rows that will not be adapted come piece by piece, since they may not fit in memory together.
        """
        keys = count()
        for name, needed in self._bytes.most_common():
            if name in finished:
                continue
            pieces = map(self._read, self._pieces[name])
            if name and needed <= budget:
                yield Task(next(keys), name, Rows.join(list(pieces)))
                continue
            over = f"{FAILED}needs about {show_bytes(needed)}, over the memory budget of {show_bytes(budget)}"
            for piece in pieces:
                yield Task(next(keys), name, piece, over if name else NO_SCOPE)

    def _read(self, offset: int) -> Rows:
        self._file.seek(offset)
        piece: Rows = pickle.load(self._file)
        return piece
