"""An analysis as plain values and sentences, for the terminal and the report alike."""

from __future__ import annotations

from typing import Any

from pp_scope.context.findings import ContextAnalysis, Witness
from pp_scope.context.scopes import ScopeRanking

_ROLES = ("primary", "contextual", "likely context", "irrelevant")


def digest(analysis: ContextAnalysis, ranking: ScopeRanking | None) -> dict[str, Any]:
    """Columns come in the order of their roles. Each finding has a ``title``, a ``sentence`` and its ``support``."""

    def finding(title: str, witness: Witness, sentence: str | None = None) -> dict[str, str]:
        if analysis.mode == "exact":
            support = f"This case has probability {witness.weight:.3g}."
        else:
            support = f"{witness.weight:,.0f} rows in this case; ε = {witness.epsilon:.2g}."
        if witness.p_value is not None:
            support += f" Over all cases of these columns, corrected p ≤ {witness.p_value:.2g}."
        return {"title": title, "sentence": sentence or witness.sentence(analysis.label), "support": support}

    roles = {name: analysis.role_of(name) for name in analysis.features}
    features = {name: analysis.features[name] for name in sorted(roles, key=lambda name: _ROLES.index(roles[name]))}
    witnesses = []
    for name, feature in features.items():
        if feature.witness:
            largest = feature.largest_witness if feature.largest_witness != feature.witness else None
            extra = {"largest": largest and finding("In its largest context", largest)}
            witnesses.append(finding(f"{name} is {feature.role}", feature.witness) | extra)
    return {
        "label": analysis.label,
        "rows": analysis.rows,
        "exact": analysis.mode == "exact",
        "method": analysis.search.method,
        "headlines": [result.headline() for result in (ranking, analysis) if result],
        "candidates": [
            vars(each) | {"words": [{"sentence": w.sentence(each.column), "p_value": w.p_value} for w in each.words]}
            for each in (ranking.candidates if ranking else [])
        ],
        "columns": [
            {
                "name": name,
                "role": roles[name],
                "relevance": "–" if feature.role == "irrelevant" else feature.relevance,
                "sizes": feature.sizes(),
                "sensitive_to": analysis.sensitivity_of(name),
                "treatment": feature.treatment,
            }
            for name, feature in features.items()
        ],
        "witnesses": witnesses,
        "pairs": [
            finding(each.title(), each.witness, each.sentence(analysis.label)) | {"names": (each.feature, each.context)}
            for each in analysis.pairs()
        ],
        "links": [(each.feature, each.context, each.strong) for each in analysis.sensitive],
        "shifts": [shift.sentence() for shift in analysis.shifts],
        "notes": list(dict.fromkeys([*analysis.notes, *(ranking.notes if ranking else [])])),
    }
