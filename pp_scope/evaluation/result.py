"""What `compare` returns: every method's scores, and what to do, in plain words."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from pp_scope.evaluation.methods import COMMONEST, METHODS, ON_BASE
from pp_scope.evaluation.scoring import Figures, Marked, breakdown, paired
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
        methods = pd.Series(self.summary["methods"]).rename_axis("method")
        return pd.json_normalize(methods, sep="_").drop(columns="about")


def summarise(
    scopes: list[Figures], marked: dict[str, Marked], classes: list[str], tags: bool, rare: Figures | None, preset: str
) -> Figures:
    """Every method on each scope, and on all their rows.

    Each of the ``scopes`` has its "rows", and under "methods" the status of each, to which its scores
    are added. ``marked`` has each method's answers for all of them, in order. ``rare`` has a "class", and the
    "precision" asked of it.
    """
    against = {name: "base" if name in ON_BASE else "flat" for name in marked}

    def scores(name: str, rows: slice) -> Figures:
        own = marked[name].take(rows)
        found = own.label_scores(tags) | own.probability_scores(tags) | own.changes(marked[against[name]].take(rows))
        if not METHODS[name].probabilities:
            found |= {"log_loss": None, "calibration_error": None}
        return found | own.rare_scores(classes.index(rare["class"]), rare["precision"]) if rare else found

    sizes = np.array([scope["rows"] for scope in scopes])
    for scope, end in zip(scopes, sizes.cumsum(), strict=True):
        scope["methods"] = {
            name: scores(name, slice(end - scope["rows"], end)) | {"status": scope["methods"][name]} for name in marked
        }
    by_scope = {name: pd.DataFrame([scope["methods"][name] for scope in scopes]) for name in marked}

    def gaps(name: str, other: str) -> pd.Series:
        return by_scope[name]["error"] - by_scope[other]["error"]

    methods = {
        name: scores(name, slice(None))
        | {
            "fell_back": sum(by_scope[name]["status"] != "ok"),
            "against": other,
            "difference": paired(gaps(name, other), sizes),
            "about": METHODS[name].about,
        }
        for name, other in against.items()
    }
    baseline, adapted = ("base", "base-adapted") if "base" in methods else ("flat", preset)
    summary = breakdown({baseline: marked[baseline], adapted: marked[adapted]}, classes, tags) | {
        "rows": int(sum(sizes)),
        "baseline": baseline,
        "adapted": adapted,
        "rare": rare,
        "methods": methods,
        "worst_scopes": [scopes[at]["name"] for at in gaps(adapted, baseline).nlargest(WORST_SCOPES).index],
        "scopes": scopes,
    }
    return {"recommendation": _recommend(summary, gaps, sizes), **summary}


def _recommend(summary: Figures, gaps: Callable[[str, str], pd.Series], sizes: Floats) -> Figures:
    """``verdict`` is "helps", "unclear" or "does not help", and ``method`` is the one to use.

    The question is fixed before any score is seen: does adapting beat what it starts from? Any other method is
    recommended only if it beats that answer with an interval widened for the number of methods tried.
    ``gaps`` gives one method's error less another's, in each of the scopes of these ``sizes``.
    """
    methods, baseline, adapted = summary["methods"], summary["baseline"], summary["adapted"]
    before, after, gap = methods[baseline], methods[adapted], gaps(adapted, baseline)
    mean, low, high = after["difference"].values()
    if (high or 0) < 0:
        verdict, choice, headline = "helps", adapted, "Adapting helps here"
    elif mean < -NEGLIGIBLE * before["error"]:
        verdict, choice, headline = "unclear", adapted, "Adapting may help here, but these scopes do not prove it"
    else:
        verdict, choice, headline = "does not help", baseline, "Adapting does not help here"
    start = "your classifier" if baseline == "base" else "the flat model"
    reasons = [
        f"Error is {before['error']:.1%} with {start} and {after['error']:.1%} after adapting, which fixed "
        f"{after['fixed']:,} of {summary['rows']:,} rows and broke {after['broken']:,}.",
        "With one held-out scope there is no interval."
        if low is None
        else f"It did better on {sum(gap < 0)} and worse on {sum(gap > 0)} of {len(gap)} scopes; the 95% interval "
        f"of the change in error is {100 * low:+.1f} to {100 * high:+.1f} points.".replace("-", "−"),
        f"Always giving training's commonest answer errs on {methods[COMMONEST]['error']:.1%}.",
    ]
    if after["log_loss"] > NOTABLE * before["log_loss"]:
        reasons.append(f"The probabilities got worse: log loss rose to {after['log_loss']:.2f}.")
    if ranking := before.get("average_precision"):
        reasons.append(
            f"For the class {summary['rare']['class']}, average precision went from {ranking:.2f} to "
            f"{after['average_precision']:.2f}; if that class is what matters, judge by this and not by error."
        )
    if (best := min([choice, adapted, *methods], key=lambda name: methods[name]["error"])) not in (choice, adapted):
        lead = "but that lead could be chance"
        if (paired(gaps(best, choice), sizes, 1 - 0.05 / (len(methods) - 1))["high"] or 0) < 0:
            lead = "and its lead holds after allowing for the number of methods tried"
            choice, headline = best, f"{headline}; {best} does better"
        reasons.append(f"The lowest error is that of {best}, {methods[best]['error']:.1%}, {lead}.")
    reasons.append(_action(choice, proven=(verdict, choice) != ("unclear", adapted)))
    return {"verdict": verdict, "method": choice, "headline": headline, "reasons": reasons}


def _action(choice: str, proven: bool) -> str:
    if choice == COMMONEST:
        return "Use none of these models: they need better inputs, or more training rows."
    if choice == "base":
        return "Keep your classifier as it is."
    if METHODS[choice].kind not in ("base", "preset"):
        return f"Consider {choice}, which is {METHODS[choice].about}."
    how = "your classifier, adapted" if choice == "base-adapted" else f"the preset {choice}"
    return f"Use {how}." if proven else f"Try {how}, and compare again when you have more scopes."
