"""The flags of ``predict`` that ask for labels, and take the answers back."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pp_scope.cli.common import Command, flag, gather, note
from pp_scope.cli.model import known_column
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io import as_spreadsheet_text
from pp_scope.io.writing import output_format, write_frames

if TYPE_CHECKING:
    from pp_scope import Scope, ScopeClassifier
    from pp_scope.batch import Record, Rows
    from pp_scope.streams import Stream

_COLUMNS = ["id", "scope", "label", "prediction", "text"]
_TEXT_CHARACTERS = 2000


@dataclasses.dataclass(frozen=True)
class Labelling:
    """Each field matches the flag of the same name."""

    suggest: str | None = None
    suggest_rows: int = 10
    known_from: tuple[str, ...] = ()

    def check(self) -> None:
        """Refuse, before any work, to write over labels that someone has filled in."""
        from pp_scope.io import read_table

        if not self.suggest:
            return
        output_format(self.suggest)
        if Path(self.suggest).is_file():
            try:
                filled = any(read_table(self.suggest).categories("label"))
            except InputError:
                return
            if filled:
                raise InputError(f"{self.suggest} holds labels; choose another name for --suggest")

    def write(self, records: Sequence[Record]) -> list[dict[str, str]]:
        """Scopes share the rows in proportion to their expected errors, by the D'Hondt rule."""
        import pandas as pd

        offers = [
            (record.details["suggested"]["expected_errors"] / rank, row | {"scope": record.name})
            for record in records
            for rank, row in enumerate(record.details.get("suggested", {}).get("rows", []), 1)
        ]
        chosen = [row for _, row in sorted(offers, key=lambda offer: -offer[0])[: self.suggest_rows]]
        assert self.suggest
        write_frames(self.suggest, [pd.DataFrame(chosen, columns=_COLUMNS, dtype=object).fillna("")])
        note(f"Wrote {len(chosen)} row(s) to {self.suggest}; fill in 'label', and pass it to --known-from.")
        return [{"id": row["id"], "scope": row["scope"]} for row in chosen]


def suggestions(scope: Scope, rows: Rows, count: int) -> dict[str, Any]:
    """One scope's offer to `Labelling.write`."""
    from pp_scope.reports.excerpts import excerpt
    from pp_scope.streams.rows import plain_inputs

    schema = scope.predictor.model.schema
    inputs, labels = plain_inputs(rows.inputs, schema), scope.labels

    def text(row: int) -> str:
        fields = excerpt(inputs, schema, row, [], _TEXT_CHARACTERS)
        cells = [(field["name"], "".join(piece for piece, _ in field["pieces"])) for field in fields]
        return " | ".join(f"{name}: {cell}" if name else cell for name, cell in cells)

    return {
        "expected_errors": float((1 - scope.proba[: len(rows)].max(axis=1)).sum()),
        "rows": [
            {"id": str(rows.ids[row]), "prediction": str(labels[row]), "text": text(row)}
            for row in scope.suggest(count, among=range(len(rows)))
        ],
    }


class Answers:
    """The labels in files with the columns id and label. A later file overrides an earlier one."""

    def __init__(self, paths: Sequence[str], model: ScopeClassifier) -> None:
        from pp_scope.io import read_table

        self._tables, self._model = [read_table(path) for path in paths], model

    def applied(self, chunks: Iterable[Rows], stream: Stream | None = None) -> Iterator[Rows]:
        """The chunks with their labels. Rows that the ``stream`` remembers get theirs too."""
        import numpy as np

        labels, used = None, set()
        for rows in chunks:
            labels = self._labels(rows.classes(self._model)) if labels is None else labels
            if labels:
                ids = [str(id_).strip() for id_ in rows.ids]
                given = [None] * len(rows) if rows.known is None else rows.known
                known = np.array(list(map(labels.get, ids, given)), dtype=object)
                rows = dataclasses.replace(rows, known=known)
                used.update(labels.keys() & ids)
            yield rows
        if labels and stream:
            used.update(stream.label(labels))
        if unused := [id_ for id_ in labels or () if id_ not in used]:
            message = f"--known-from labels {len(unused):,} id(s) that are not in the data, such as {unused[0]!r}"
            warnings.warn(message, ScopeWarning, stacklevel=2)

    def _labels(self, classes: list[Any]) -> dict[str, Any]:
        labels = {}
        for table in self._tables:
            given = known_column(table, table.column("label"), classes)
            for id_, label in zip(table.categories(table.column("id")), given, strict=True):
                if label is not None:
                    # An id that looks like a formula was written with an apostrophe before it.
                    labels[id_[1:] if id_ and as_spreadsheet_text(id_[1:]) == id_ else id_] = label
        if self._tables and not labels:
            warnings.warn("--known-from gives no labels; fill in its column 'label'", ScopeWarning, stacklevel=3)
        return labels


def labelling_options(command: Command) -> Command:
    """Add the flags; the command receives ``labelling: Labelling``."""
    add = functools.partial(flag, "Labelling a few rows")
    flags = [
        add(
            "--suggest",
            metavar="ASK.csv",
            help="Write the rows that are most worth labelling, the best first.",
        ),
        add(
            "--suggest-rows",
            type=click.IntRange(1),
            default=Labelling.suggest_rows,
            metavar="N",
            help=f"How many, over all scopes. Default: {Labelling.suggest_rows}.",
        ),
        add(
            "--known-from",
            multiple=True,
            metavar="ASK.csv",
            help="Known labels from a file with the columns id and label, such as a filled-in --suggest.",
        ),
    ]
    return gather(command, "labelling", Labelling, [field.name for field in dataclasses.fields(Labelling)], flags)
