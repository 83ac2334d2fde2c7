"""The whole analysis of a file's table: its columns' roles, its texts' scopes, and what to run next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pp_scope.batch.training import labelled_tables
from pp_scope.context.advice import NextStep, next_step
from pp_scope.context.analysis import DEFAULT_LEVEL, check_level, identify
from pp_scope.context.columns import MAX_UNBINNED, is_ordered, typed
from pp_scope.context.digest import digest
from pp_scope.context.discrete import names_of
from pp_scope.context.findings import ContextAnalysis
from pp_scope.context.scopes import ScopeRanking, rank_scopes
from pp_scope.context.search import DEFAULT_BUDGET
from pp_scope.errors import InputError
from pp_scope.features.columns import as_numbers, kind_of, split_names
from pp_scope.io.dates import is_date
from pp_scope.io.output import PathLike, file_title
from pp_scope.io.progress import Progress, silent
from pp_scope.io.table import Table
from pp_scope.spellings import is_missing


@dataclass(frozen=True)
class TableFindings:
    """The result of `analyse_table`. ``ranking`` is None for a table with no texts."""

    source: str
    analysis: ContextAnalysis
    ranking: ScopeRanking | None
    next_step: NextStep
    counted: bool  # A row stands for many cases, or for a probability, so no model can be fitted on the file.

    def summary(self, source: str | None = None) -> dict[str, Any]:
        """The findings in words, as the terminal and the report show them. ``source`` renames the file."""
        reason = self.next_step.reason + " Use a file with one row for each case." * self.counted
        command = self.next_step.command("rows.csv" if self.counted else source or self.source)
        return digest(self.analysis, self.ranking) | {"next": {"reason": reason, "command": command}}

    def to_dict(self) -> dict[str, Any]:
        """What ``pp-scope context --json`` prints."""
        return self.analysis.to_dict() | {
            "scopes": self.ranking and self.ranking.to_dict(),
            "next": self.summary()["next"],
        }

    def report(self, path: PathLike) -> None:
        """Write one HTML page, of bounded size."""
        from pp_scope.reports.context import context_report
        from pp_scope.reports.page import write_page

        title = file_title(self.source)
        write_page(path, context_report(self.summary(title), title))


def analyse_table(
    table: Table,
    label: str = "label",
    *,
    text: str | Sequence[str] = (),
    exact: bool = False,
    weight: str | None = None,
    level: float | None = None,
    epsilon: float | None = None,
    group: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    bins: int | None = None,
    budget: int = DEFAULT_BUDGET,
    exhaustive: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> TableFindings:
    """Run `identify` on a table from `pp_scope.io.read_table`, and `rank_scopes` too if it has texts.

    The texts are the columns ``text``, or else the one of that name. The two analyses get half the level each.
    """
    if table.format == "svmlight":
        raise InputError(f"{table.name} is an svmlight file, which has no columns to analyse")
    label, weight = table.column(label, "`label`"), weight and table.column(weight, "`weight`")
    texts, ignore, categorical, group = (
        [table.column(name, f"`{argument}`") for name in split_names(names_of(names), table)]
        for argument, names in {"text": text, "ignore": ignore, "categorical": categorical, "group": group}.items()
    )
    tested = not exact and epsilon is None and weight is None
    if texts and not tested:
        raise InputError("`text` needs a plain sample: it cannot go with `exact=True`, `weight` or `epsilon`")
    if tested and not texts and table.find("text") not in (None, label, *ignore, *categorical):
        texts = [table.column("text")]
    if not exact and weight is None:
        [table], _ = labelled_tables([table], label)

    def column(name: str) -> object:
        if name in texts:
            return table.joined(name)
        if name in ignore and name not in (label, weight, *group):
            return table.copies(name)[0]
        if name == weight:
            return table.numbers(name)
        return table.categories(name) if name in (label, *ignore, *categorical) else _guessed(table, name)

    copies = {name for name, first in table.repeats.items() if first in (*texts, *ignore)}
    frame = pd.DataFrame({name: column(name) for name in table.columns if name not in copies})
    if texts:
        check_level(level := DEFAULT_LEVEL if level is None else level)
        level /= 2
    shared: dict[str, Any] = {"level": level, "group": group, "categorical": categorical, "bins": bins, "seed": seed}
    with progress("Examining subsets of columns", None) as advance:
        analysis = identify(
            frame,
            label,
            exact=exact,
            weight=weight,
            epsilon=epsilon,
            ignore=[*ignore, *texts],
            budget=budget,
            exhaustive=exhaustive,
            progress=lambda: advance(1),
            **shared,
        )
    ranking = None
    if texts:
        analysis.notes.append("Roles leave the texts out, so an “irrelevant” column may still be their scope.")
        with progress("Testing words", None):
            ranking = rank_scopes(frame, label, texts, ignore=ignore, **shared)
    step = next_step(analysis, ranking, frame, texts, table.options)
    return TableFindings(table.name, analysis, ranking, step, counted=exact or weight is not None)


def _guessed(table: Table, name: str) -> object:
    """Numbers or dates if the cells are those, with the marks and orders that every command understands."""
    cells = table.text(name)
    # Plain numbers, by far the commonest, are parsed in bulk.
    if (
        table.options.decimal is None
        and table.separator != ";"
        and is_ordered(values := typed(pd.Series(cells, dtype=object)))
    ):
        return values.array
    if kind_of(table.series(name)) == "numeric":
        return as_numbers(table.series(name, numeric=True)).values
    categories = table.categories(name)
    first = [cell for cell in pd.unique(categories)[:100] if not is_missing(cell)]
    return (
        table.dates(name, allow_missing=True) if len(first) > MAX_UNBINNED and all(map(is_date, first)) else categories
    )
