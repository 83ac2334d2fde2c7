"""What `compare` returns: every method's scores, and what to do, in plain words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from pp_scope.evaluation import scoring
from pp_scope.evaluation.methods import COMMONEST, METHODS, Outcome
from pp_scope.evaluation.scoring import Answers, Figures, Truth
from pp_scope.features.kinds import Labels
from pp_scope.io.output import PathLike
from pp_scope.network import Floats
from pp_scope.presets import PAPER_PRESETS

WORST_SCOPES = 5
#: A smaller share of the baseline's errors is not worth a change of method, unless the scopes prove it.
NEGLIGIBLE = 0.02
#: A worse log loss is mentioned from this ratio on.
NOTABLE = 1.1


@dataclass(repr=False, eq=False)
class Summarised:
    """``summary`` holds every figure as plain values: what the command's ``--json`` prints."""

    summary: Figures
    template: ClassVar[str] = "compare.html"

    def by_class(self) -> pd.DataFrame:
        """A row for each class or tag: its precision and recall, adapted and flat, and a tag's average precision."""
        return pd.DataFrame(self.summary["by_class"]).set_index("name").rename_axis("class")

    def to_html(self, path: PathLike, source: str = "") -> None:
        """Write the report as one page. ``source`` names the data in its subtitle."""
        from pp_scope.reports.page import render, write_page  # Matplotlib is slow to import

        write_page(path, render(self.template, summary=self.summary, source=source, paper_presets=PAPER_PRESETS))


@dataclass(repr=False, eq=False)
class Comparison(Summarised):
    """``proba`` has each method's (n, K) probabilities, in the order of ``classes``; NaN for rows never held out."""

    classes: Labels
    proba: dict[str, Floats]

    def __repr__(self) -> str:
        return f"Comparison({self.recommendation})"

    @property
    def recommendation(self) -> str:
        """What to do and why, in a few sentences."""
        advice = self.summary["recommendation"]
        return " ".join([f"{advice['headline']}.", *advice["reasons"]])

    def overall(self) -> pd.DataFrame:
        """A row for each method, over all held-out rows."""
        methods = self.summary["methods"]
        table = pd.json_normalize(list(methods.values()), sep="_").drop(columns=["about", "reliability"])
        return table.set_axis(pd.Index(list(methods), name="method"))


class HeldOut(NamedTuple):
    """One scope, and what each method made of it."""

    name: str
    train_rows: int
    truth: Truth
    outcomes: dict[str, Outcome]


def summarise(
    held_out: Sequence[HeldOut], classes: list[str], tags: bool, rare: Figures | None, preset: str
) -> Figures:
    """Every method on each scope, and on all their rows. ``rare`` has a "class", and the "precision" asked of it."""

    def pooled(part: Sequence[HeldOut], name: str) -> Answers:
        return scoring.join([scope.outcomes[name].answers for scope in part])

    def scores(part: Sequence[HeldOut], name: str) -> Figures:
        truth, own = scoring.join([scope.truth for scope in part]), pooled(part, name)
        found = scoring.label_scores(truth, own.chosen, tags) | scoring.probability_scores(truth, own, tags)
        if not METHODS[name].probabilities:
            found |= {"log_loss": None, "calibration_error": None}
        if rare:
            found |= scoring.rare_scores(truth, own.proba, classes.index(rare["class"]), rare["precision"])
        found |= scoring.changes(truth.wrong(pooled(part, _against(name)).chosen), truth.wrong(own.chosen))
        return found | {"seconds": sum(scope.outcomes[name].seconds for scope in part)}

    scopes = [
        {
            "name": scope.name,
            "rows": len(scope.truth.matrix),
            "train_rows": scope.train_rows,
            "methods": {name: scores([scope], name) | {"status": own.status} for name, own in scope.outcomes.items()},
        }
        for scope in held_out
    ]
    truth = scoring.join([scope.truth for scope in held_out])
    methods = {
        name: scores(held_out, name)
        | {
            "fell_back": sum(scope.outcomes[name].status != "ok" for scope in held_out),
            "against": _against(name),
            "difference": _difference(scopes, name, _against(name)),
            "reliability": scoring.reliability(truth, pooled(held_out, name)),
            "about": METHODS[name].about,
        }
        for name in held_out[0].outcomes
    }
    adapted = "base-adapted" if "base" in methods else preset
    baseline = _against(adapted)
    worst = sorted(scopes, key=lambda scope: _gap(scope, baseline, adapted))[:WORST_SCOPES]
    summary = scoring.breakdown(
        truth, {name: pooled(held_out, name) for name in (baseline, adapted)}, classes, tags
    ) | {
        "rows": len(truth.matrix),
        "baseline": baseline,
        "adapted": adapted,
        "rare": rare,
        "methods": methods,
        "worst_scopes": [scope["name"] for scope in worst],
        "scopes": scopes,
    }
    return {"recommendation": _recommend(summary), **summary}


def _against(name: str) -> str:
    """The method that this one's changes are counted from."""
    return "base" if METHODS[name].kind == "base" else "flat"


def _gap(scope: Figures, name: str, other: str) -> float:
    return float(scope["methods"][name]["error"] - scope["methods"][other]["error"])


def _difference(scopes: list[Figures], name: str, other: str, level: float = 0.95) -> Figures:
    gaps, rows = np.array([(_gap(scope, name, other), scope["rows"]) for scope in scopes]).T
    return scoring.paired(gaps, rows, level)


def _recommend(summary: Figures) -> Figures:
    """``verdict`` is "helps", "unclear" or "does not help", and ``method`` is the one to use.

    The question is fixed before any score is seen: does adapting beat what it starts from? Any other method is
    recommended only if it beats that answer with an interval widened for the number of methods tried.
    """
    methods, scopes, baseline, adapted = (summary[key] for key in ("methods", "scopes", "baseline", "adapted"))
    before, after = methods[baseline], methods[adapted]
    gap, gaps = after["difference"], np.array([_gap(scope, adapted, baseline) for scope in scopes])
    if (gap["high"] or 0) < 0:
        verdict, choice, headline = "helps", adapted, "Adapting helps here"
    elif gap["mean"] < -NEGLIGIBLE * before["error"]:
        verdict, choice, headline = "unclear", adapted, "Adapting may help here, but these scopes do not prove it"
    else:
        verdict, choice, headline = "does not help", baseline, "Adapting does not help here"
    start = "your classifier" if baseline == "base" else "the flat model"
    reasons = [
        f"Error is {before['error']:.1%} with {start} and {after['error']:.1%} after adapting, which fixed "
        f"{after['fixed']:,} of {summary['rows']:,} rows and broke {after['broken']:,}.",
        "With one held-out scope there is no interval."
        if gap["low"] is None
        else f"It did better on {sum(gaps < 0)} and worse on {sum(gaps > 0)} of {len(scopes)} scopes; the 95% interval "
        f"of the change in error is {100 * gap['low']:+.1f} to {100 * gap['high']:+.1f} points.".replace("-", "−"),
        f"Always giving training's commonest answer errs on {methods[COMMONEST]['error']:.1%}.",
        *_side_effects(summary, before, after),
    ]
    best = min(methods, key=lambda name: methods[name]["error"])
    if methods[best]["error"] < methods[choice]["error"] and best != adapted:
        found = f"The lowest error is that of {best}, {methods[best]['error']:.1%}"
        if (_difference(scopes, best, choice, 1 - 0.05 / (len(methods) - 1))["high"] or 0) < 0:
            reasons.append(f"{found}, and its lead holds after allowing for the {len(methods)} methods tried.")
            choice, headline = best, f"{headline}; {best} does better"
        else:
            reasons.append(f"{found}, but among {len(methods)} methods that lead could be chance.")
    reasons.append(_action(choice, proven=verdict != "unclear" or choice != adapted))
    return {"verdict": verdict, "method": choice, "headline": headline, "reasons": reasons}


def _side_effects(summary: Figures, before: Figures, after: Figures) -> Iterator[str]:
    def moved(key: str) -> str:
        return f"from {before[key]:.2f} to {after[key]:.2f}"

    if after["log_loss"] > NOTABLE * before["log_loss"]:
        yield f"The probabilities got worse: log loss rose {moved('log_loss')}."
    if before.get("average_precision"):
        yield (
            f"For the class {summary['rare']['class']}, average precision went {moved('average_precision')}; "
            "if that class is what matters, judge by this and not by error."
        )


def _action(choice: str, proven: bool) -> str:
    if choice == COMMONEST:
        return "Use none of these models: they need better inputs, or more training rows."
    if choice == "base":
        return "Keep your classifier as it is."
    if METHODS[choice].kind not in ("base", "preset"):
        return f"Consider {choice}, which is {METHODS[choice].about}."
    how = "your classifier, adapted" if choice == "base-adapted" else f"the preset {choice}"
    return f"Use {how}." if proven else f"Try {how}, and compare again when you have more scopes."
