"""What ``pp-scope context`` does: analyse a file's table, and say what to run next."""

from __future__ import annotations

import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pp_scope.batch.training import labelled_tables
from pp_scope.context.analysis import checked_level, identify
from pp_scope.context.findings import ContextAnalysis
from pp_scope.context.scopes import ScopeRanking, rank_scopes
from pp_scope.context.search import DEFAULT_BUDGET
from pp_scope.context.table import Names, is_continuous, names_of, typed
from pp_scope.errors import InputError
from pp_scope.features.columns import bookkeeping, kind_of, split_names
from pp_scope.io.output import PathLike, file_title
from pp_scope.io.progress import Progress, silent
from pp_scope.io.table import Table

ROLES = ("primary", "contextual", "likely context", "irrelevant")  # in the order in which they are shown
MIN_OWN_VOCABULARY = 0.02  # Less than this share of the words leaves little to learn in a new scope.


@dataclass(frozen=True)
class TableFindings:
    """The result of `analyse_table`. ``ranking`` is None for a table with no texts."""

    source: str
    analysis: ContextAnalysis
    ranking: ScopeRanking | None
    reason: str  # for what to run next
    command: list[str]  # its subcommand and flags, with no file; or nothing
    counted: bool  # A row stands for many cases, or for a probability, so no model can be fitted on the file.

    def summary(self, source: str | None = None) -> dict[str, Any]:
        """The findings in words, as the terminal shows them. ``source`` renames the file in the next command."""
        analysis, label = self.analysis, self.analysis.label
        results = list(filter(None, [self.ranking, analysis]))
        candidates = self.ranking.candidates if self.ranking else []
        columns: list[Any] = [
            vars(each) | {"name": name, "role": analysis.role_of(name)} for name, each in analysis.features.items()
        ]
        columns.sort(key=lambda each: ROLES.index(each["role"]))
        source = "rows.csv" if self.counted else source or self.source
        command = shlex.join(["pp-scope", self.command[0], source, *self.command[1:]]) if self.command else None
        return {
            "headlines": [line for result in results for line in result.headlines()],
            "candidates": [vars(each) | {"name": each.column, "words": len(each.words)} for each in candidates],
            "columns": columns,
            "findings": {
                "Words that depend on a scope": [w.sentence(each.column) for each in candidates for w in each.words],
                "Witnesses": [
                    f"{each['name']} is {each['role']}. {each['witness'].sentence(label)}"
                    for each in columns
                    if each["witness"]
                ],
                "Sensitivity": [f"{each.title()}. {each.sentence(label)}" for each in analysis.pairs()],
                "Shifts": [shift.sentence() for shift in analysis.shifts],
            },
            "notes": list(dict.fromkeys(note for result in results for note in result.notes)),
            "next": {
                "reason": self.reason + " Use a file with one row for each case." * self.counted,
                "command": command,
            },
        }

    def to_dict(self) -> dict[str, Any]:
        """What ``pp-scope context --json`` prints."""
        scopes = self.ranking and self.ranking.to_dict()
        return self.analysis.to_dict() | {"scopes": scopes, "next": self.summary()["next"]}

    def report(self, path: PathLike) -> None:
        """Write one HTML page, of bounded size."""
        from pp_scope.reports.page import render, write_page

        title = file_title(self.source)
        write_page(path, render("context.html", **vars(self), **self.summary(title), file=title))


def analyse_table(
    table: Table,
    label: str = "label",
    *,
    text: Names = (),
    exact: bool = False,
    weight: str | None = None,
    level: float | None = None,
    epsilon: float | None = None,
    group: Names = (),
    ignore: Names = (),
    categorical: Names = (),
    bins: int | None = None,
    budget: int = DEFAULT_BUDGET,
    exhaustive: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> TableFindings:
    """Run `identify` on a table from `pp_scope.io.read_table`, and `rank_scopes` too if it has texts.

    The texts are the columns ``text``, or else the one of that name. The two analyses get half the level each.
    """
    label, weight = table.column(label, "`label`"), weight and table.column(weight, "`weight`")
    texts, ignore, categorical, group = (
        list(map(table.column, split_names(names_of(names), table))) for names in (text, ignore, categorical, group)
    )
    if not (counted := exact or weight is not None):
        [table], _ = labelled_tables([table], label)
    if counted or epsilon is not None:
        if texts:
            raise InputError("`text` needs a plain sample: it cannot go with `exact=True`, `weight` or `epsilon`")
    elif not texts and table.find("text") not in (None, label, *ignore, *categorical):
        texts = [table.column("text")]
    apart = [*ignore, *texts]

    def column(name: str) -> object:
        if name in apart:
            return table.joined(name)
        if name == weight:
            return table.numbers(name)
        return table.categories(name) if name in (label, *categorical) else _guessed(table, name)

    frame = pd.DataFrame({name: column(name) for name in table.columns if table.repeats.get(name) not in apart})
    level = checked_level(level) / 2 if texts else level
    shared: dict[str, Any] = {"level": level, "group": group, "categorical": categorical, "bins": bins, "seed": seed}
    with progress("Examining subsets of columns", None) as advance:
        analysis = identify(
            frame,
            label,
            exact=exact,
            weight=weight,
            epsilon=epsilon,
            ignore=apart,
            budget=budget,
            exhaustive=exhaustive,
            progress=lambda: advance(1),
            **shared,
        )
        ranking = rank_scopes(frame, label, texts, ignore=ignore, **shared) if texts else None
    if texts:
        analysis.notes.append("Roles leave the texts out, so an “irrelevant” column may still be their scope.")
    return TableFindings(table.name, analysis, ranking, *_next_step(analysis, ranking, frame, texts, table), counted)


def _guessed(table: Table, name: str) -> object:
    """Numbers or dates if the cells are those, with the marks and orders that every command understands."""
    if (kind := kind_of(cells := table.series(name))) == "numeric":
        return typed(table.series(name, numeric=True))
    if bookkeeping(cells, kind) == "dates":
        with suppress(InputError):
            return table.dates(name)
    return table.categories(name)


def _next_step(
    analysis: ContextAnalysis, ranking: ScopeRanking | None, frame: pd.DataFrame, texts: list[str], table: Table
) -> tuple[str, list[str]]:
    """Compare across the likeliest scope if there is one, and otherwise fit on the columns that matter."""
    relevant = analysis.with_role("primary") + analysis.with_role("contextual")
    if ranking:  # A relevant column has another class mix in each scope.
        likely = [each.column for each in ranking.candidates if each.words or each.own_vocabulary >= MIN_OWN_VOCABULARY]
        likely += relevant
    else:
        likely = [each.context for each in analysis.pairs() if each.strong]
        likely += sorted((shift.context for shift in analysis.shifts), key=lambda name: -frame[name].nunique())
        likely += analysis.with_role("contextual")
    dates = frame.select_dtypes("datetime")
    scope = next((name for name in likely if name in dates or not is_continuous(frame[name])), None)
    inputs = dict.fromkeys(texts, "--text") or {
        name: "--numeric" if is_continuous(frame[name]) else "--categorical"
        for name in relevant
        if name not in (scope, *dates)
    }
    if not inputs:
        return "No column was found to learn from, so there is nothing to run; more rows may show one.", []
    flags = ["--label", analysis.label, *(word for name, flag in inputs.items() for word in (flag, name))]
    for name, value in vars(table.options).items():
        if value:
            flags += [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True)]
    flags += ["--loose-labels"] * (table.options.exact_labels is False)
    if scope is None:
        return "No column stands out as a scope, so fit one model.", ["fit", *flags, "-o", "model.ppscope"]
    reason = f"The likeliest scope is the column {scope}. See whether adapting to each of its values lowers the error."
    return reason, ["compare", "--time" if scope in dates else "--scope", scope, *flags]
