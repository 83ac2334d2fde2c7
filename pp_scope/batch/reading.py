"""All that a run reads: a file's rows, the labels that came for them, and a stream's windows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from pp_scope.batch.answers import Answers
from pp_scope.batch.roles import Roles
from pp_scope.batch.rows import Rows
from pp_scope.batch.tables import read_rows
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent
from pp_scope.scope.adapter import Adaptable


class Windowed(Protocol):
    """What `read_run` needs of a `Stream`."""

    def split(self, rows: Rows, by_id: bool, label: Callable[[Rows], Rows]) -> Iterator[Rows]: ...


def read_run(
    model: Adaptable,
    source: PathLike,
    roles: Roles,
    options: ReadOptions | None = None,
    *,
    known_from: Sequence[PathLike] = (),
    random_from: Sequence[PathLike] = (),
    stream: Windowed | None = None,
    whole: bool = False,
    progress: Progress = silent,
) -> Iterable[Rows]:
    """`read_rows`, with the labels of other files. A ``stream`` cuts them by ``roles.time``, a chunk to a window."""
    known, drawn = Answers(known_from, roles), Answers(random_from, roles, random=True)
    chunks = drawn.applied(read_rows(model, source, roles, options, whole=whole or bool(stream)), model)
    if not stream:
        return known.applied(chunks, model)
    [rows] = chunks
    with progress("Cutting windows", None):
        windows = stream.split(rows, rows.has_ids, lambda some: known.apply(some, model))
    known.warn_of_unused()
    return windows
