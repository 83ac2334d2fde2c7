"""A file's columns become the arguments that Python would pass, and those become `Rows`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from pp_scope.batch.columns import file_columns, file_inputs, input_names
from pp_scope.batch.output import SUGGESTED
from pp_scope.batch.roles import Roles
from pp_scope.errors import InputError, issue, warn
from pp_scope.features.alignment import Alignment, as_inputs
from pp_scope.features.answers import distinct_classes
from pp_scope.features.columns import split_names
from pp_scope.features.kinds import Labels
from pp_scope.features.outside import OutsideArguments
from pp_scope.features.tags import CELLS
from pp_scope.io.cells import quantity
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike, as_spreadsheet_text
from pp_scope.io.progress import Progress, silent
from pp_scope.io.reading import read_chunks, read_table
from pp_scope.io.table import Table
from pp_scope.network import Floats
from pp_scope.scope.adapter import Adaptable, Adapter
from pp_scope.scope.rows import POOLED, SEPARATOR, Rows, drawn_column, known_column
from pp_scope.spellings import tidy, whole
from pp_scope.target import Target

_WINDOW = re.compile(SEPARATOR + r"(from |rows )?(\d{4}[-\d.:T]*|\d+\.\.\d+)$")
#: As a run with no scopes names one.
_BARE_WINDOW = re.compile(r"(from )?\d{4}-\d\d[-\d.:T]*|rows \d+\.\.\d+")


class Windowed(Protocol):
    """What `read_run` needs of a `Stream`."""

    def split(self, rows: Rows, label: Callable[[Rows], Rows]) -> Iterable[Rows]: ...


def read_rows(
    model: Adaptable,
    source: PathLike,
    roles: Roles | None = None,
    options: ReadOptions | None = None,
    whole: bool = False,
) -> Iterator[Rows]:
    """A file's rows, in chunks for `predict_to_file` or else ``whole``. A header alone gives a chunk of no rows.

    The file is read whole anyway where its answers in ``roles.base_label`` are all that names the classes.
    """
    adapter, roles, start, blank = Adapter.of(model), roles or Roles(), 0, True
    trained = file_columns(adapter.model.schema, adapter.source) if adapter.model else None
    wanted = [roles.scope, roles.id, roles.known, roles.base_label, roles.time, *input_names(trained, roles)]
    if roles.classes and trained:
        raise InputError("`classes` is for a run with no model; a model has its own")
    if whole or (roles.base_label and not (trained or roles.classes)):
        tables: Iterable[Table] = [read_table(source, options, wanted, allow_empty=True)]
    else:
        tables = read_chunks(source, options, wanted)
    for table in tables:
        X, given = file_inputs(table, trained, roles), outside_in(table, roles)
        if not adapter.model:
            classes = _classes(table, given, roles) if given else None
            adapter = adapter.with_model(as_inputs(X) if table else pd.DataFrame(), classes)
        yield _rows(adapter, table, X, given, roles, start)
        blank = blank and isinstance(X, list) and not any(map(str.strip, X))
        start += len(table)
    if start and blank:
        warn(f"{table.name}: the text of every row is empty; `text` names another column")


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
) -> Iterator[Rows]:
    """`read_rows`, with the labels of other files. A ``stream`` cuts them by ``roles.time``, a chunk to a window."""
    adapter = Adapter.of(model)
    known, drawn = _Sheets(known_from, adapter, roles, "known"), _Sheets(random_from, adapter, roles, "drawn")
    chunks = map(drawn.apply, read_rows(adapter, source, roles, options, whole or bool(stream)))
    if stream:
        [rows] = chunks
        with progress("Cutting windows", None):
            windows = stream.split(rows, known.apply)
    yield from windows if stream else map(known.apply, chunks)
    for sheets in (drawn, known):
        if unused := sheets.index.unused():
            warn(f"{sheets.index.source} labels {len(unused):,} id(s) that are not in the data, such as {unused[0]!r}")


def outside_in(table: Table, roles: Roles) -> OutsideArguments:
    """Another classifier's answers, from the columns that ``roles`` names."""
    answers = table.categories(table.column(roles.base_label, "`base_label`")) if roles.base_label else None
    scores = pd.DataFrame({name: _scores(table, column) for name, column in score_columns(table, roles).items()})
    proba, logits = (scores if entries else None for entries in (roles.base_proba, roles.base_logits))
    return OutsideArguments(proba, answers, roles.base_accuracy, logits)


def score_columns(table: Table, roles: Roles) -> dict[str, str]:
    """Each class's column of scores. An entry is CLASS=COLUMN, or a prefix that the classes follow, such as p_."""
    named: dict[str, str] = {}
    argument = "`base_logits`" if roles.base_logits else "`base_proba`"
    for entry in roles.base_proba or roles.base_logits:
        name, equals, column = entry.rpartition("=")
        size = len(entry)
        prefixed = [(c[size:], c) for c in table.columns if c[:size].casefold() == entry.casefold() and c[size:]]
        found = [(name, table.column(column))] if equals else prefixed
        if not (entry and found):
            advice = f"{argument} takes such a prefix, or CLASS=COLUMN for each class"
            raise InputError(f"{table.name} has no columns named {entry!r} followed by a class; {advice}")
        for name, column in found:
            if named.setdefault(name.strip(), column) != column:
                raise InputError(f"{argument} gives two columns for the class {name.strip()!r}")
    return named


def numbers_by_class(entries: Sequence[str], argument: str) -> dict[str, float]:
    """From entries such as spam=0.25, or several in one, as spam=5,ham=1."""
    found: dict[str, float] = {}
    for part in (part for entry in entries for part in (entry.split(",") if entry.count("=") > 1 else [entry])):
        name, equals, text = part.rpartition("=")
        number, unit = quantity(text, ".") or (np.nan, "")
        if not equals or unit or not np.isfinite(number) or found.setdefault(name.strip(), number) != number:
            raise InputError(f"{argument}: {part!r} is not CLASS=NUMBER, such as spam=0.25, once for each class")
    return found


class LabelIndex:
    """Labels by scope and id, each of which may be given to one row only. ``source`` names them in messages.

    A blank scope stands for any, and the name of a window for its scope.
    """

    def __init__(self, source: str, remedy: str = "add a column named scope") -> None:
        self.source, self._remedy = source, remedy
        self._by_id: dict[str, dict[str, Any]] = defaultdict(dict)
        self._given: dict[tuple[str, str], tuple[str, Hashable]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_id)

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


def unescaped(cell: str) -> str:
    """A cell that looks like a formula was written with an apostrophe before it."""
    return cell[1:] if cell and as_spreadsheet_text(cell[1:]) == cell else cell


class _Sheets:
    """The "known" or "drawn" labels in files with the columns id and label, and scope if ids restart in each.

    A later file overrides an earlier one. The columns may also have the names that ``roles`` gives them.
    """

    def __init__(self, paths: Sequence[PathLike], adapter: Adapter, roles: Roles, kind: str) -> None:
        self._tables = [read_table(path, wanted=["label"], allow_empty=True) for path in paths]
        self._adapter, self._roles, self._kind = adapter, roles, kind
        self.index = LabelIndex("`known_from`" if kind == "known" else "`random_from`")
        for table in self._tables:
            if kind == "drawn" and table.columns[: len(SUGGESTED)] == SUGGESTED:
                raise InputError(
                    f"{table.name} holds suggested rows, which are not random; `draw` writes some that are"
                )

    def apply(self, rows: Rows) -> Rows:
        """The rows with their labels. An id that could mean two different rows is refused."""
        if self._tables and rows:
            self._load(self._adapter.model.target if self._adapter.model else Target(rows.classes))
        if not self.index:
            return rows
        given = rows.labels(self._kind)
        found = map(self.index.find, rows.keys, map(str, rows.ids), rows.contents())
        labels = (given.get(row) if label is None else label for row, label in enumerate(found))
        changed: dict[str, Any] = {self._kind: np.fromiter(labels, object)}
        return replace(rows, **changed)

    def _load(self, target: Target) -> None:
        roles = self._roles
        for table in self._tables:
            column = (roles.scope and table.find(roles.scope)) or _usual_scope_column(self._adapter, table)
            scopes = table.scopes(column) if column else [""] * len(table)
            scopes = ["" if not roles.scope and _BARE_WINDOW.fullmatch(name) else name for name in scopes]
            ids = table.categories((roles.id and table.find(roles.id)) or table.column("id"))
            given = _labels_in(table, "label", target), target, (aligned := _alignment(table, "label"))
            labels = known_column(*given, roles.new_classes) if self._kind == "known" else drawn_column(*given)
            self.index.add(scopes, ids, labels)
            issue(aligned.notices)
        if not self.index:
            warn(f"{self.index.source} gives no labels; fill in its column 'label'")
        self._tables = []


def _rows(adapter: Adapter, table: Table, X: Any, given: OutsideArguments, roles: Roles, start: int) -> Rows:
    known = roles.known and table.column(roles.known, "`known`")
    rows = Rows.parse(
        adapter.model,
        X,
        given,
        _alignment(table, known),
        known_labels=_labels_in(table, known, adapter.model.target) if known else None,
        class_mix=numbers_by_class(roles.class_mix, "`class_mix`") or None,
        new_classes=roles.new_classes,
    )
    issue(rows.notices)
    scope = table.column(roles.scope, "`scope`") if roles.scope else _usual_scope_column(adapter, table)
    keys = table.scopes(scope) if scope else rows.scopes
    ids = table.column(roles.id, "`id`") if roles.id else table.find("id")
    if table and not (roles.scope or start) and (len(set(keys)) > 1 if scope else adapter.with_scopes):
        advice = f"pass `scope={scope!r}` to adapt to each apart" if scope else "pass `scope` if this file has several"
        warn(f"all rows are pooled into one scope; {advice}")
    kept = {name: table.joined(name) for name in (table.column(n, "`keep`") for n in split_names(roles.keep, table))}
    return replace(
        rows,
        positions=rows.positions + start,
        ids=np.array(table.text(ids) if ids else (rows.positions + start + 1).astype(str), object),
        scopes=keys if roles.scope else rows.scopes,
        keys=keys,
        times=table.dates(table.column(roles.time, "`time`")) if roles.time else None,
        kept=pd.DataFrame(kept, dtype=object) if kept else None,
        has_ids=bool(ids),
        notices=[],
    )


def _alignment(table: Table, labels: str | None) -> Alignment:
    """Messages name the file's own rows, and its column of ``labels``."""

    def where(name: str, row: int) -> str:
        return f"{table.name}, row {table.rows[row]}" + f", column {labels!r}" * name.endswith("_labels")

    return Alignment(len(table), where=where)


def _labels_in(table: Table, column: str, target: Target) -> Any:
    """Tags may stand in several columns of one name."""
    if target.exclusive:
        return table.categories(column)
    return pd.DataFrame({(CELLS, number): cells for number, cells in enumerate(table.copies(column))}, dtype=object)


def _scores(table: Table, column: str) -> Floats:
    """The logarithm of a probability of zero is written as -inf."""
    never = np.isin(np.char.lower(table.categories(column).astype(str)), ("-inf", "-infinity"))
    values = np.full(len(table), -np.inf)
    values[~never] = table.take(~never).numbers(column, allow_missing=True)
    return values


def _classes(table: Table, given: OutsideArguments, roles: Roles) -> Labels:
    """Those of a run with no model."""
    if entries := roles.classes:
        return distinct_classes(entries if entries[1:] else entries[0].split(","), "classes")
    if roles.base_label:
        return given.classes() if table else np.empty(0, object)
    names = list(score_columns(table, roles))
    return np.array(sorted(names if names[1:] else [*names, f"not {names[0]}"]), object)


def _usual_scope_column(adapter: Adapter, table: Table) -> str | None:
    """The column that is named as the scopes were in training, or else "scope"."""
    return table.find(adapter.source.get("scope_column") or "scope") or table.find("scope")


def _same_scope(given: str, own: str) -> bool:
    return not given or own in (POOLED, given, _WINDOW.sub("", given)) or given == _WINDOW.sub("", own)
