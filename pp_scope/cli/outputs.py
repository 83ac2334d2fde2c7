"""The flags of ``predict`` that add to its output, or fail a job on its health; and what it prints."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from pp_scope.cli.common import Command, as_flags, flag, gather, note

if TYPE_CHECKING:
    from pp_scope.batch import Record, Run

SHOWN_ALERTS = 10
_SHARE = click.FloatRange(0, 1, max_open=True)


@dataclasses.dataclass(frozen=True)
class Gate:
    """Each field matches the flag of the same name."""

    fail_on_alert: bool = False
    fail_above: float | None = None

    def complaint(self, records: Sequence[Record]) -> str | None:
        """Why the job fails, if it does."""
        if self.fail_on_alert and (alerted := [record for record in records if record.health["alerts"]]):
            return f"{len(alerted):,} scope(s) raised an alert, such as {alerted[0].name!r} (--fail-on-alert)"
        limit = 1 if self.fail_above is None else self.fail_above
        if over := [record for record in records if record.health["expected_error"] > limit]:
            worst = max(over, key=lambda record: record.health["expected_error"])
            found = f"{worst.name!r} expects {worst.health['expected_error']:.1%}"
            return f"{len(over):,} scope(s) expect more than {limit:.1%} of errors; {found} (--fail-above)"
        return None


def output_options(command: Command) -> Command:
    """Add the flags; the command receives ``columns`` for `Extras`, ``keep`` and ``gate: Gate``."""
    health = functools.partial(flag, "Failing a nightly job (status 6, once everything is written)")
    flags = [
        health("--fail-on-alert", is_flag=True, help="Fail if any scope raises an alert."),
        health("--fail-above", type=_SHARE, metavar="SHARE", help="Fail if any scope's expected error is above this."),
    ]
    command = gather(command, "gate", Gate, ["fail_on_alert", "fail_above"], flags)
    add = functools.partial(flag, "More columns in the output")
    flags = [
        add("--keep", multiple=True, metavar="COL", help="Copy this column of DATA; repeat for several."),
        add(
            "--max-error",
            type=_SHARE,
            metavar="SHARE",
            help="Add review, true for the rows that a person should see so that the rest have about this error, "
            "such as 0.05; at most this error, with --random-from. It adds confidence too.",
        ),
        add("--confidence", is_flag=True, help="Add confidence, the estimated chance that the prediction is right."),
        add("--flat-proba", is_flag=True, help="Add flat_p_CLASS, the probabilities before adapting."),
        add("--reasons", is_flag=True, help="Add reasons, the features that spoke most for the prediction."),
    ]
    return gather(command, "columns", dict, ["max_error", "confidence", "flat_proba", "reasons"], flags)


def as_json(run: Run, output: str) -> dict[str, Any]:
    """What --json prints of a run. It quotes no row."""
    from pp_scope.batch.details import QUOTING

    command = click.get_current_context().command
    scopes = [
        vars(scope)
        | {"warnings": [as_flags(text, command) for text in scope.warnings]}
        | {"details": {key: value for key, value in scope.details.items() if key not in QUOTING}}
        for scope in run.scopes
    ]
    return {
        "output": output,
        "rows": sum(scope.rows for scope in run.scopes),
        "classes": run.classes,
        "failed": sum(scope.failed for scope in run.scopes),
        "resumed": run.resumed,
        "scopes": scopes,
    }


def tell(run: Run, output: str, max_error: float | None) -> None:
    """A few lines on what was written, and on its health."""
    if run.resumed:
        note(f"Resumed: {run.resumed:,} scope(s) were already finished.")
    scopes = [scope for scope in run.scopes if scope.name]
    kinds = Counter("failed" if s.failed else "adapted" if s.status == "ok" else "left flat" for s in scopes)
    counts = ", ".join(f"{kinds[kind]:,} {kind}" for kind in ("adapted", "left flat", "failed") if kinds[kind])
    rows, changed = sum(scope.rows for scope in run.scopes), sum(scope.changed for scope in run.scopes)
    where = "standard output" if output == "-" else output
    note(f"Wrote {rows:,} row(s) to {where}; {changed:,} differ from flat. Scopes: {counts or 'none'}.")
    if len(scopes) == 1 and kinds["left flat"]:
        note(f"Status: {scopes[0].status}")
    if not rows:
        return
    error = sum(scope.health["expected_error"] * scope.rows for scope in run.scopes) / rows
    span = " (90% interval: {:.1%} to {:.1%})".format(*run.scopes[0].health["error_interval"])
    bases = {scope.health["basis"] for scope in run.scopes if "basis" in scope.health}
    basis = bases.pop() if len(bases) == 1 else ""
    note(f"Expected error: {error:.1%}{'' if run.scopes[1:] else span}. {basis}".strip())
    if max_error is not None:  # A scope that was never judged has no count, and all its rows are marked.
        marked = sum(scope.details.get("review", scope.rows) for scope in run.scopes)
        note(f"{marked:,} row(s) ({marked / rows:.0%}) are marked for review.")
        if sure := sum("random_labels" in scope.health for scope in scopes):
            others = f"; the other {len(scopes) - sure:,} have only an estimate" if sure < len(scopes) else ""
            note(f"Random labels bound the error of the rest, with 90% confidence, in {sure:,} scope(s){others}.")
    if doubted := sum(len(scope.details.get("doubted", ())) for scope in scopes):
        note(f"{doubted:,} answer(s) are doubted; the column 'doubted' marks them.")
    alerts = [(s.name, alert) for s in scopes if not s.failed for alert in s.health["alerts"]]
    for name, alert in alerts[:SHOWN_ALERTS]:
        note(f"alert: scope {name!r}: {alert}" if scopes[1:] else f"alert: {alert}")
    if alerts[SHOWN_ALERTS:]:
        note(f"alert: and {len(alerts) - SHOWN_ALERTS:,} more, which --json lists by scope.")
