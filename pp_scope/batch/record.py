"""What happened to each scope of a run, and the warnings that it earns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pp_scope.errors import ScopeWarning

FAILED = "failed: "  # How the status of a failed scope begins.
NO_SCOPE = "flat: the row has no scope"
SHOWN_WARNINGS = 10


@dataclass(frozen=True)
class Record:
    """What happened to one scope. It holds JSON data only."""

    name: str
    rows: int
    status: str
    changed: int = 0  # rows whose prediction differs from the flat one
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    health: dict[str, Any] = field(default_factory=dict)  # as `Scope.health` gives it

    @property
    def failed(self) -> bool:
        """Whether an error or the memory budget left the scope with flat predictions."""
        return self.status.startswith(FAILED)

    def as_dict(self) -> dict[str, Any]:
        """The fields and ``failed``, as a report takes them."""
        return vars(self) | {"failed": self.failed}


def notices_of(records: Sequence[Record], originals: Iterable[Warning] = ()) -> list[Warning]:
    """Failures first. A night's run could have thousands of warnings, so the rest are counted.

    A scope's warning keeps the category of its original, if that is given.
    """
    kinds = {str(warning): type(warning) for warning in originals}
    lines = [f"scope {r.name!r} {r.status}; its rows got flat predictions" for r in records if r.failed]
    lines += [
        f"{record.rows:,} row(s) have no scope (a blank scope id or date), and got flat predictions"
        for record in records
        if not record.name
    ]
    notices: list[Warning] = [ScopeWarning(line) for line in lines]
    # What every scope says, such as a remark on a column, is said once.
    common = set.intersection(*(set(record.warnings) for record in records)) if records else set()
    for record in records:
        for text in record.warnings:
            where = "" if len(records) == 1 else "every scope: " if text in common else f"scope {record.name!r}: "
            if text not in common or record is records[0]:
                notices.append(kinds.get(text, ScopeWarning)(where + text))
    if len(notices) > SHOWN_WARNINGS + 1:
        more = f"and {len(notices) - SHOWN_WARNINGS:,} more warnings, which each scope's record holds"
        notices[SHOWN_WARNINGS:] = [ScopeWarning(more)]
    return notices
