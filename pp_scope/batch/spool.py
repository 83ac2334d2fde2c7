"""The input, sorted into scopes on disk, so that only the scopes in work need to be in memory."""

from __future__ import annotations

import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import IO

from pp_scope.batch.memory import estimate_bytes, show_bytes
from pp_scope.batch.record import FAILED, NO_SCOPE
from pp_scope.batch.rows import Rows
from pp_scope.batch.work import TASK_ROWS, TASK_SCOPES, Task, bundles
from pp_scope.io.output import temporary_space


class Spool:
    """Pieces of scopes in a temporary file, which has no name and so is this process's alone."""

    def __init__(self) -> None:
        with temporary_space():
            self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._pieces: dict[str, list[int]] = defaultdict(list)
        self._sizes: Counter[str] = Counter()
        self._with_past: set[str] = set()
        self.needs: Counter[str] = Counter()  # bytes, to adapt to each scope

    def close(self) -> None:
        with suppress(OSError):  # What could not be written is no longer needed.
            self._file.close()

    @property
    def names(self) -> list[str]:
        """The scopes, in order of first appearance."""
        return list(self._pieces)

    @property
    def rows(self) -> int:
        return self._sizes.total()

    def add(self, chunk: Rows, n_classes: int) -> None:
        for name, piece in chunk.by_scope():
            self._pieces[name].append(self._file.tell())
            self.needs[name] += estimate_bytes(piece, n_classes)
            self._sizes[name] += len(piece)
            if piece.past:
                self._with_past.add(name)
            with temporary_space():
                pickle.dump(piece, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()

    def tasks(self, budget: int, finished: Container[str]) -> Iterator[Task]:
        """The largest first, so that no worker is left with a long scope when the others are done.

        Rows that will not be adapted come piece by piece, since they may not fit in memory together.
        """
        sizes = []
        for name, needed in self.needs.most_common():
            if name in finished:
                continue
            if name and needed <= budget:
                alone = name in self._with_past or needed * TASK_SCOPES > budget
                sizes.append((name, TASK_ROWS + 1 if alone else self._sizes[name]))
                continue
            over = f"{FAILED}needs about {show_bytes(needed)}, over the memory budget of {show_bytes(budget)}"
            for offset in self._pieces[name]:
                yield Task(self._read(offset), over if name else NO_SCOPE)
        for names in bundles(sizes):
            yield Task(Rows.join([self._read(offset) for name in names for offset in self._pieces[name]]))

    def _read(self, offset: int) -> Rows:
        self._file.seek(offset)
        piece: Rows = pickle.load(self._file)
        return piece
