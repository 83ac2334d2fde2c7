"""From the evidence to a verdict, with its reasons and remedies in plain words."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from pp_scope.audit.evidence import MARGIN, Case, Evidence
from pp_scope.audit.modes import EP_START
from pp_scope.inference import NAMES
from pp_scope.inference.chains import failures

#: Chains that enter a mode less often than this cannot be said to have weighed it.
MIN_ENTRIES = 10
#: A sentence names so many rows, weights or modes at most.
_NAMED = 5

_MORE_DRAWS = "Raise the number of draws (draws=, --draws)."
_ANCHOR = "Label a few of the rows on which the modes differ (known_labels=, --known)."
_SAMPLE = (
    'Sample this scope instead (method="gibbs" in adapt or predict, or predict --method gibbs), '
    "or lower the strength (strength=, --strength) and audit again."
)


class Finding(NamedTuple):
    reason: str
    remedy: str = ""


def judge(case: Case, evidence: Evidence) -> tuple[str, list[Finding]]:
    """A stray output, or enumeration, can prove a fault. Anything else needs chains that passed every check."""
    faults, close_calls, doubts = [], [], list(_doubts(case, evidence))
    for table, name, kind, tolerance in (
        (evidence.labels, "id", "rows", f"{case.tolerance:g}"),
        (evidence.weights, "feature", "weights", f"{case.weight_tolerance:g} standard deviations"),
    ):
        beyond, close = table.loc[table.beyond, name], table.loc[table.close, name]
        if len(beyond):
            reason = (
                f"{case.solver} is more than {tolerance} from {case.reference} on {len(beyond):,} of {len(table):,} "
                f"{kind}, by up to {table.gap.max():.3f}: {_list(beyond)}."
            )
            faults.append(Finding(reason))
        if len(close):
            reason = f"Too close to call: the gaps of the {kind} {_list(close)} lie within their error of {tolerance}."
            close_calls.append(Finding(reason, _MORE_DRAWS))
    count, n_rows = evidence.labels_differing, case.network.n_rows
    changes = Finding(f"With the answer of {case.reference}, {count:,} of {n_rows:,} labels would change.")
    if len(evidence.strays):
        reason = (
            f"The output of {len(evidence.strays):,} of {case.whole.n_rows:,} rows does not follow from "
            f"the answer of {case.solver}. Their positions: {_list(evidence.strays)}."
        )
        remedy = "It was changed after solving. If your own code did not change it, report this as a bug."
        return "disagree", [Finding(reason, remedy), *faults]
    if faults and (case.exact or not doubts):
        return "disagree", [*faults, changes, _cause(case)]
    if doubts or close_calls:
        return "inconclusive", doubts or close_calls
    if not (case.ep.converged and case.answer.converged):
        reason = f"{case.solver} did not converge on this scope, so production would not use its answer."
        return "inconclusive", [Finding(reason, _SAMPLE)]
    reason = (
        f"Every label probability is within {case.tolerance:g} of {case.reference}, and every weight's mean "
        f"and standard deviation within {case.weight_tolerance:g} standard deviations."
    )
    if not (case.network.design.variance.any() or case.network.mixture):
        reason = "This network has no weight to infer, so there was nothing to get wrong."
    return "agree", [Finding(reason), changes, *([Finding(_name_modes(case))] if case.substantial[1:] else [])]


def needs_more_draws(findings: list[Finding]) -> bool:
    return all(finding.remedy == _MORE_DRAWS for finding in findings)


def _doubts(case: Case, evidence: Evidence) -> Iterator[Finding]:
    """Why the chains cannot serve as a reference."""
    if case.substantial[1:] and min(map(evidence.entries, range(len(case.substantial)))) < MIN_ENTRIES:
        other = ' Or audit by Gibbs sampling (method="gibbs", --method gibbs), which moves whole clusters.'
        # Gibbs chains that cross between the two heaviest modes may only need time to reach the lighter ones.
        remedy = _ANCHOR + other if case.method == "nuts" else _MORE_DRAWS if evidence.entries(1) else _ANCHOR
        yield Finding(f"{_name_modes(case)} The chains seldom or never cross between them.", remedy)
    if figures := failures(evidence.checks):
        yield Finding(f"The chains are too short, or did not mix ({figures}).", _MORE_DRAWS)
    elif case.exact:
        gap = abs(evidence.sampled.proba - case.exact.proba)
        if (gap - MARGIN * evidence.sampled_error).max() > case.tolerance / 2:
            yield Finding(
                f"{NAMES[case.method]} differs from enumeration by {gap.max():.3f}, beyond its error.", _MORE_DRAWS
            )


def _cause(case: Case) -> Finding:
    if case.substantial[1:]:
        return Finding(f"{_name_modes(case)} EP can describe only one.", f"{_SAMPLE} {_ANCHOR}")
    if not case.ep.converged:
        return Finding(f"{case.solver} stopped before it had converged.", _SAMPLE)
    if case.modes[0].start != EP_START:
        return Finding(f"{case.solver} settled in a negligible mode. {_name_modes(case)}", _ANCHOR)
    if case.ep.method != "ep":
        return Finding(f"The answer by {case.solver} has a Monte Carlo error of its own.", "Give it more draws.")
    if case.network.mixture:
        return Finding("The classes' centres are too uncertain here for EP, which takes them as Gaussian.", _SAMPLE)
    strength = case.network.coupling_strength
    return Finding(
        f"The coupling strength is {strength:.3g}, and EP's error grows with it, most among near-copies.", _SAMPLE
    )


def _name_modes(case: Case) -> str:
    parts = [
        f"{mode.share:.1%} of the mass (reached from {mode.start}"
        + (f"; {mode.labels_differing:,} labels differ)" if place else ")")
        for place, mode in enumerate(case.modes)
        if place < len(case.substantial) or mode.start == EP_START
    ]
    return f"The posterior has {len(parts)} modes, with about {_list(parts)}."


def _list(names: Collection[object]) -> str:
    shown = ", ".join(f"{name!s:.120}" for name in list(names)[:_NAMED])
    return f"{shown} and {len(names) - _NAMED:,} more" if len(names) > _NAMED else shown
