"""Audits of several scopes: which to audit, and the verdict over them all."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Protocol, TypeVar

from pp_scope.audit.result import Audit, write_report
from pp_scope.audit.verdict import Verdict
from pp_scope.errors import InputError
from pp_scope.inference.sampling import check_count
from pp_scope.io.output import PathLike
from pp_scope.network import Network

Name = TypeVar("Name", bound=Hashable)

MAX_SCOPES = 5
_WORST_FIRST = (Verdict.DISAGREE, Verdict.INCONCLUSIVE, Verdict.AGREE)


class Auditable(Protocol):
    """What `audit_each` needs of a `Scope`."""

    @property
    def network(self) -> Network: ...

    @property
    def status(self) -> str: ...

    def audit(self, **options: Any) -> Audit: ...


class Audits:
    """The results of several scopes' audits. It keeps their figures, and none of their draws."""

    def __init__(self, not_audited: int = 0) -> None:
        self.not_audited = not_audited
        self.parts: dict[str, Audit] = {}  # Only for the tags of one scope, by name.
        self._summaries: list[dict[str, Any]] = []
        self._sections: list[dict[str, Any]] = []

    def __repr__(self) -> str:
        return f"Audits({', '.join('{scope}: {verdict}'.format(**each) for each in self._summaries)})"

    def __str__(self) -> str:
        return "\n".join(f"{name}: {audit}" for name, audit in self.parts.items()) or repr(self)

    def add(self, name: str, audit: Audit | Audits, status: str = "ok") -> None:
        """Count one more scope, or each audited tag of one. ``status`` is the `Scope`'s."""
        if isinstance(audit, Audits):
            for tag, each in audit.parts.items():
                self.add(f"{name}, {tag}", each, status)
            return
        self._summaries.append({"scope": name, "status": status} | audit.to_dict())
        self._sections.append(audit.section(name, status))

    @property
    def verdict(self) -> Verdict:
        """The worst of the scopes' verdicts."""
        return min((Verdict(each["verdict"]) for each in self._summaries), key=_WORST_FIRST.index)

    @property
    def max_gap(self) -> float:
        """The largest gap in any audited probability, or NaN."""
        return float("nan") if (gap := self.to_dict()["max_gap"]) is None else gap

    def to_dict(self) -> dict[str, Any]:
        """The verdict and the gaps over all audited rows; ``scopes`` holds each `Audit.to_dict`."""
        scopes, rows = self._summaries, sum(each["rows"] for each in self._summaries)
        finite = all(each["mean_gap"] is not None for each in scopes)
        return {
            "verdict": str(self.verdict),
            "max_gap": max(each["max_gap"] for each in scopes) if finite else None,
            "mean_gap": sum(each["mean_gap"] * each["rows"] for each in scopes) / rows if finite else None,
            "rows_audited": rows,
            "labels_differing": sum(each["labels_differing"] for each in scopes),
            "not_audited": self.not_audited,
            "scopes": scopes,
        }

    def save_report(self, path: PathLike) -> None:
        """Write one HTML page that opens offline."""
        write_report(path, self._sections, self.not_audited)


def audit_each(
    scopes: Mapping[Name, Auditable], only: Iterable[Name] = (), max_scopes: int = MAX_SCOPES, **options: Any
) -> Audits:
    """Audit the scopes named in ``only``, or else the ``max_scopes`` largest.

    ``scopes`` maps names to adapted scopes, as the result of ``adapt_each`` does. ``options`` go to `audit`.
    """
    chosen = choose_scopes({name: scope.network.n_rows for name, scope in scopes.items()}, only, max_scopes)
    audits = Audits(len(scopes) - len(chosen))
    for name in chosen:
        audits.add(str(name), scopes[name].audit(**options), scopes[name].status)
    return audits


def choose_scopes(sizes: Mapping[Name, int], only: Iterable[Name] = (), max_scopes: int = MAX_SCOPES) -> list[Name]:
    """The names in ``only``, or else those of the ``max_scopes`` scopes with the most rows."""
    check_count("max_scopes", max_scopes, 1)
    if not sizes:
        raise InputError("there is nothing to audit: there are no rows, or no row has a scope")
    if isinstance(only, str):
        raise InputError(f"only must be a list of names, such as [{only!r}]")
    largest, named = sorted(sizes, key=lambda name: -sizes[name]), list(dict.fromkeys(only))
    if missing := [name for name in named if name not in sizes]:
        raise InputError(f"`only`: there is no scope {missing[0]!r}; the largest are {str(largest[:5])[1:-1]}")
    return named or largest[:max_scopes]
