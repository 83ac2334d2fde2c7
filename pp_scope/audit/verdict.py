"""From the evidence to a verdict, with its reasons and remedies in plain words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pp_scope.audit.evidence import MARGIN, Case, Measurements, beyond
from pp_scope.inference import NAMES
from pp_scope.inference.chains import failures

#: Chains that enter a mode less often than this cannot be said to have weighed it.
MIN_ENTRIES = 10

_MORE_DRAWS = "Raise the number of draws (draws=, --draws)."
_ANCHOR = "Label a few of the rows on which the modes differ (known_labels=, --known), or lower the strength."
_SAMPLE = 'Sample this scope instead (method="gibbs" in adapt or predict, or predict --method gibbs)'
_ITERATE = f"{_SAMPLE}, or lower the strength."


class Finding(NamedTuple):
    reason: str
    remedy: str = ""


def judge(case: Case, evidence: Measurements) -> tuple[str, list[Finding]]:
    """A stray output, or enumeration, can prove a fault. Anything else needs chains that passed every check."""
    doubts, faults = _doubts(case, evidence), _faults(case, evidence)
    if len(case.strays):
        reason = (
            f"The output of {len(case.strays):,} of {case.whole.n_rows:,} rows does not follow from "
            f"the answer of {case.solver}. Their positions: {_list(map(str, case.strays))}."
        )
        remedy = "It was changed after solving. If your own code did not change it, report this as a bug."
        return "disagree", [Finding(reason, remedy), *faults]
    if faults and (case.exact or not doubts):
        return "disagree", [*faults, _changes(case, evidence), _cause(case)]
    if doubts := doubts or _close_calls(case, evidence):
        return "inconclusive", doubts
    if not case.ep_converged:
        reason = f"{case.solver} did not converge on this scope, so production would not use its answer."
        return "inconclusive", [Finding(reason, _ITERATE)]
    reason = (
        f"Every label probability is within {case.tolerance:g} of {case.reference}, and every weight's mean "
        f"and standard deviation within {case.weight_tolerance:g} standard deviations."
    )
    findings = [Finding(reason), _changes(case, evidence)]
    if case.substantial[1:]:
        findings.append(Finding(_name_modes(case)))
    if not (case.network.design.variance.any() or case.network.mixture):
        findings.append(Finding("This network has no weight to infer, so there was nothing to get wrong."))
    return "agree", findings


def needs_more_draws(findings: list[Finding]) -> bool:
    return all(finding.remedy == _MORE_DRAWS for finding in findings)


def _doubts(case: Case, evidence: Measurements) -> list[Finding]:
    """Why the chains cannot serve as a reference."""
    doubts, modes = [], range(len(case.substantial))
    if len(modes) > 1 and any(evidence.entries(mode) < MIN_ENTRIES for mode in modes):
        other = ' Or audit by Gibbs sampling (method="gibbs", --method gibbs), which moves whole clusters.'
        # Gibbs chains that cross between the two heaviest modes may only need time to reach the lighter ones.
        remedy = _ANCHOR + other if case.method == "nuts" else _MORE_DRAWS if evidence.entries(1) else _ANCHOR
        doubts.append(Finding(f"{_name_modes(case)} The chains seldom or never cross between them.", remedy))
    if figures := failures(evidence.checks):
        doubts.append(Finding(f"The chains are too short, or did not mix ({figures}).", _MORE_DRAWS))
    if case.exact and not doubts:
        gap = np.abs(evidence.sampled.proba - case.exact.proba)
        if (gap - MARGIN * evidence.sampled_error).max() > case.tolerance / 2:
            reason = (
                f"{NAMES[case.method]} differs from enumeration by {gap.max():.3f}, more than its own error explains."
            )
            doubts.append(Finding(reason, _MORE_DRAWS))
    return doubts


def _faults(case: Case, evidence: Measurements) -> list[Finding]:
    faults = []
    if len(rows := beyond(evidence.labels, case.tolerance).drop_duplicates("row")):
        faults.append(
            f"{case.solver} is more than {case.tolerance:g} from {case.reference} on {len(rows):,} of "
            f"{case.network.n_rows:,} rows, by up to {rows['gap'].max():.3f}: {_list(rows['id'])}."
        )
    if len(weights := beyond(evidence.weights, case.weight_tolerance)):
        faults.append(
            f"The mean or standard deviation by {case.solver} is more than {case.weight_tolerance:g} standard "
            f"deviations from {case.reference} for {len(weights):,} of {len(evidence.weights):,} weights, by up to "
            f"{weights['gap'].max():.2f}: {_list(weights['feature'])}."
        )
    return [Finding(fault) for fault in faults]


def _changes(case: Case, evidence: Measurements) -> Finding:
    count, n_rows = evidence.labels_differing, case.network.n_rows
    return Finding(f"With the answer of {case.reference}, {count:,} of {n_rows:,} labels would change.")


def _cause(case: Case) -> Finding:
    if len(case.substantial) > 1:
        return Finding(f"{_name_modes(case)} EP can describe only one.", f"{_SAMPLE}. {_ANCHOR}")
    if not case.ep.converged:
        return Finding(f"{case.solver} stopped after {case.ep.iterations} sweep(s), before it had converged.", _ITERATE)
    if not case.modes[0].holds_ep:
        return Finding(f"{case.solver} settled in a negligible mode. {_name_modes(case)}", _ANCHOR)
    if case.ep.method != "ep":
        return Finding(f"The answer by {case.solver} has a Monte Carlo error of its own.", "Give it more draws.")
    if case.network.mixture:
        return Finding(
            "The classes' centres are too uncertain here for EP, which takes them as Gaussian.", f"{_SAMPLE}."
        )
    strength = case.network.coupling_strength
    remedy = f"{_SAMPLE}, or lower the strength (strength=, --strength; try {strength / 2:.2g}) and audit again."
    return Finding(
        f"The coupling strength is {strength:.3g}, and EP's error grows with it, most among near-copies.", remedy
    )


def _close_calls(case: Case, evidence: Measurements) -> list[Finding]:
    calls = []
    for kind, table, name, tolerance in (
        ("row", evidence.labels, "id", case.tolerance),
        ("weight", evidence.weights, "feature", case.weight_tolerance),
    ):
        if len(close := table[(table["gap"] - tolerance).abs() < MARGIN * table["error"]]):
            worst = close.iloc[0]
            reason = (
                f"Too close to call: the gap of {kind} {worst[name]} is {worst['gap']:.3f} "
                f"± {MARGIN * worst['error']:.3f}, and the tolerance is {tolerance:g}."
            )
            calls.append(Finding(reason, _MORE_DRAWS))
    return calls


def _name_modes(case: Case) -> str:
    named = [mode for place, mode in enumerate(case.modes) if place < len(case.substantial) or mode.holds_ep]
    parts = [
        f"{mode.share:.1%} of the mass (reached from {mode.start}"
        + (f"; {mode.differing(case.modes[0]):,} labels differ)" if place else ")")
        for place, mode in enumerate(named)
    ]
    return f"The posterior has {len(named)} modes, with about {_list(parts, 3)}."


def _list(names: Iterable[str], limit: int = 5) -> str:
    names = [name if len(name) <= 120 else name[:119] + "…" for name in names]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
