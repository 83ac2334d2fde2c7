"""What to do, in plain words.

The question is fixed before any score is seen: does the default adapting beat what it starts from? Any other
method is recommended only if it beats that answer with an interval widened for the number of methods tried.
"""

from __future__ import annotations

from typing import Any

from pp_scope.evaluation.methods import METHODS
from pp_scope.evaluation.scoring import difference

#: A smaller share of the baseline's errors is not worth a change of method, unless the scopes prove it.
NEGLIGIBLE = 0.02
#: Other scores are mentioned when they worsen by this share.
NOTABLE = 0.1


def recommend(summary: dict[str, Any]) -> dict[str, Any]:
    """``verdict`` is "helps", "unclear" or "does not help", and ``method`` is the one to use."""
    methods, scopes = summary["methods"], summary["scopes"]
    baseline, adapted = summary["baseline"], summary["adapted"]
    before, after = methods[baseline], methods[adapted]
    gap = difference(scopes, adapted, baseline)
    start = "your classifier" if baseline == "base" else "the flat model"
    if gap.high is not None and gap.high < 0:
        verdict, choice, headline = "helps", adapted, "Adapting helps here"
    elif gap.mean < -NEGLIGIBLE * before["error"]:
        verdict, choice = "unclear", adapted
        headline = "Adapting may help here, but these scopes do not prove it"
    else:
        verdict, choice, headline = "does not help", baseline, "Adapting does not help here"

    gains = [scope["methods"][adapted]["fixed"] - scope["methods"][adapted]["broken"] for scope in scopes]
    reasons = [
        f"Error is {before['error']:.1%} with {start} and {after['error']:.1%} after adapting, which fixed "
        f"{after['fixed']:,} of {summary['rows']:,} rows and broke {after['broken']:,}.",
        "With one held-out scope there is no interval."
        if gap.low is None
        else f"It did better on {sum(g > 0 for g in gains)} and worse on {sum(g < 0 for g in gains)} of "
        f"{len(scopes)} scopes; the 95% interval of the change in error is {_points(gap.low)} to "
        f"{_points(gap.high)} points.",
        *_side_effects(summary, before, after, choice == adapted),
    ]

    best = min(methods, key=lambda name: methods[name]["error"])
    if methods[best]["error"] < methods[choice]["error"] and best != adapted:
        lead = difference(scopes, best, choice, level=1 - 0.05 / (len(methods) - 1))
        found = f"The lowest error is that of {best}, {methods[best]['error']:.1%}"
        if lead.high is not None and lead.high < 0:
            reasons.append(f"{found}, and its lead holds after allowing for the {len(methods)} methods tried.")
            choice, headline = best, f"{headline}; {best} does better"
        else:
            reasons.append(f"{found}, but among {len(methods)} methods that lead could be chance.")
    reasons.append(_action(choice, verdict, choice == adapted))
    return {"verdict": verdict, "method": choice, "headline": headline, "reasons": reasons}


def _side_effects(summary: dict[str, Any], before: dict[str, Any], after: dict[str, Any], adapts: bool) -> list[str]:
    effects = []
    if adapts and after["log_loss"] > (1 + NOTABLE) * before["log_loss"]:
        effects.append(
            f"The probabilities got worse, though: log loss rose from {before['log_loss']:.2f} to "
            f"{after['log_loss']:.2f}."
        )
    if "micro_f1" in before:
        names = {"micro_f1": "micro-F1", "macro_f1": "macro-F1", "mean_average_precision": "mean average precision"}
        moves = [f"{name} from {before[key] or 0:.1%} to {after[key] or 0:.1%}" for key, name in names.items()]
        effects.append(f"A row is an error if any of its tags is. Adapting took {', '.join(moves)}.")
    if summary["rare"] and before["average_precision"] is not None:
        effects.append(
            f"For the class {summary['rare']['class']}, average precision went from "
            f"{before['average_precision']:.2f} to {after['average_precision']:.2f}; if that class is what "
            "matters, judge by this and not by error."
        )
    return effects


def _action(choice: str, verdict: str, adapts: bool) -> str:
    if METHODS[choice].kind == "peer":
        return f"Consider {choice}, which is {METHODS[choice].about}."
    if choice == "base":
        return "Keep your classifier as it is."
    how = "your classifier, adapted" if choice == "base-adapted" else f"the preset {choice}"
    unproven = verdict == "unclear" and adapts
    return f"Try {how}, and compare again when you have more scopes." if unproven else f"Use {how}."


def _points(fraction: Any) -> str:
    return f"{100 * fraction:+.1f}".replace("-", "−")
