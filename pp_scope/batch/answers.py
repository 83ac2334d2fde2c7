"""Labels that people gave later, matched to their rows by scope and id."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pp_scope.batch.asking import SUGGESTED
from pp_scope.batch.roles import Roles
from pp_scope.batch.rows import POOLED, SEPARATOR, Rows
from pp_scope.batch.tables import labels_in, usual_scope_column
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io.output import PathLike, as_spreadsheet_text
from pp_scope.io.reading import read_table
from pp_scope.scope.adapter import Adaptable, Adapter
from pp_scope.spellings import tidy, whole

_WINDOW = re.compile(SEPARATOR + r"(from )?\d{4}[-\d.:T]*$")
_BARE_WINDOW = re.compile(r"(from )?\d{4}-\d\d[-\d.:T]*")  # as a run with no scopes names one


class LabelIndex:
    """Labels by scope and id, each of which may be given to one row only. ``source`` names them in messages.

    A blank scope stands for any, and the name of a window for its scope.
    """

    def __init__(self, source: str, remedy: str = "add a column named scope") -> None:
        self.source, self._remedy = source, remedy
        self._by_id: dict[str, dict[str, Any]] = defaultdict(dict)
        self._given: dict[tuple[str, str], tuple[str, Hashable]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._by_id.values()))

    def add(self, scopes: Iterable[str], ids: Iterable[str], labels: Iterable[Any]) -> None:
        """Labels that override earlier ones, but may not contradict each other. None is no label."""
        new: dict[tuple[str, str], Any] = {}
        for scope, id_, label in zip(scopes, ids, labels, strict=True):
            key = "" if scope == POOLED else unescaped(scope), whole(unescaped(id_))
            if label is not None and key[1] and new.setdefault(key, label) != label:
                advice = "" if key[0] else f"; if ids restart in each scope, {self._remedy}"
                raise InputError(f"{self.source} gives two labels to the id {id_!r}{advice}")
        for (scope, id_), label in new.items():
            self._by_id[id_].pop(scope, None)
            self._by_id[id_][scope] = label

    def find(self, scope: str, id_: str, row: Hashable) -> Any:
        """The label of a row, or None. ``row`` is equal for copies of one row, and differs otherwise."""
        id_ = whole(tidy(id_))
        entries = self._by_id.get(id_, {})
        fitting = [name for name in entries if _same_scope(name, scope)]
        for name in fitting:
            other, _ = first = self._given.setdefault((name, id_), (scope, row))
            if first != (scope, row):
                where = "" if other == scope else f", in the scopes {other!r} and {scope!r}; {self._remedy}"
                raise InputError(f"{self.source}: the id {id_!r} is ambiguous, since it names two rows{where}")
        if len(named := [name for name in fitting if name]) > 1 and len({entries[name] for name in named}) > 1:
            places = " and ".join(map(repr, named[:2]))
            raise InputError(f"{self.source} labels the id {id_!r} in {places}, and either could be meant")
        return entries[fitting[-1]] if fitting else None

    def unused(self) -> list[str]:
        """The ids of the labels that no row was given."""
        return [id_ for id_, entries in self._by_id.items() for name in entries if (name, id_) not in self._given]


class Answers:
    """The labels in files with the columns id and label, and scope if ids restart in each.

    A later file overrides an earlier one. The columns may also have the names that ``roles`` gives them.
    Labels of ``random`` rows only judge the predictions; others are known labels, which guide them.
    """

    def __init__(self, paths: Sequence[PathLike], roles: Roles | None = None, random: bool = False) -> None:
        self._tables = [read_table(path, wanted=["label"], allow_empty=True) for path in paths]
        self._roles, self._field = roles or Roles(), "drawn" if random else "known"
        self._index = LabelIndex("`random_from`" if random else "`known_from`")
        self._read = not paths
        for table in self._tables:
            if random and table.columns[: len(SUGGESTED)] == SUGGESTED:
                raise InputError(
                    f"{table.name} holds suggested rows, which are not random; `draw` writes some that are"
                )

    def applied(self, chunks: Iterable[Rows], model: Adaptable) -> Iterator[Rows]:
        """The chunks with their labels; and then a warning of any label that found no row."""
        for rows in chunks:
            yield self.apply(rows, model)
        self.warn_of_unused()

    def apply(self, rows: Rows, model: Adaptable) -> Rows:
        """The rows with their labels. An id that could mean two different rows is refused."""
        if not self._read and len(rows):
            self._load(Adapter.of(model), rows.classes(model))
        if not self._index:
            return rows
        given = getattr(rows, self._field)
        labels: NDArray[np.object_] = np.full(len(rows), None) if given is None else given.copy()
        scopes = rows.scopes if rows.filed_scopes is None else rows.filed_scopes
        for row, content in enumerate(rows.contents()):
            if (label := self._index.find(scopes[row], str(rows.ids[row]), content)) is not None:
                labels[row] = label
        changed: dict[str, Any] = {self._field: labels}
        return replace(rows, **changed)

    def warn_of_unused(self) -> None:
        """Say how many labels have found no row."""
        if unused := self._index.unused():
            message = f"labels {len(unused):,} id(s) that are not in the data, such as {unused[0]!r}"
            warnings.warn(f"{self._index.source} {message}", ScopeWarning, stacklevel=2)

    def _load(self, adapter: Adapter, classes: list[Any]) -> None:
        roles = self._roles
        for table in self._tables:
            column = (roles.scope and table.find(roles.scope)) or usual_scope_column(adapter, table)
            scopes = list(table.scopes(column)) if column else [""] * len(table)
            if not roles.scope:
                scopes = ["" if _BARE_WINDOW.fullmatch(name) else name for name in scopes]
            ids = table.categories((roles.id and table.find(roles.id)) or table.column("id"))
            labels = labels_in(table, table.column("label"), adapter, classes, self._field == "drawn")
            self._index.add(scopes, ids, labels)
        if not self._index:
            message = f"{self._index.source} gives no labels; fill in its column 'label'"
            warnings.warn(message, ScopeWarning, stacklevel=3)
        self._read = True


def unescaped(cell: str) -> str:
    """A cell that looks like a formula was written with an apostrophe before it."""
    return cell[1:] if cell and as_spreadsheet_text(cell[1:]) == cell else cell


def _same_scope(given: str, own: str) -> bool:
    return not given or own in (POOLED, given, _WINDOW.sub("", given)) or given == _WINDOW.sub("", own)
