"""What each ingredient of the default is worth: the error with that one taken away."""

from __future__ import annotations

from typing import Any

import numpy as np

from comparisons import results
from comparisons.data import FOUR_CLASS_SUITES, LOPSIDED_SUITES, MAIN_SUITES, SUITES, tasks
from comparisons.runs import adapted, fitted, flat_and_adapted, tracked
from pp_scope.learning.default.planner import Planner
from pp_scope.learning.default.strength import StrengthRule

VARIANTS = {
    "The default": Planner(),
    "Flat logits not rescaled": Planner(score_spread=None),
    "No relevance in local values": Planner(relevance_power=0.0),
    "One variance for all words": Planner(count_power=0.0),
    "No scope intercept": Planner(intercept_strength=0.0),
    "Near-copies count in full": Planner(discount_copies=False),
    "Support always none": Planner(rule=StrengthRule(most=0.0)),
    "Support always full": Planner(rule=StrengthRule(least_alignment=-2.0)),
    "Class mix ignored in the support": Planner(rule=StrengthRule(imbalance_cost=0.0)),
    "No temperature": Planner(temper=False),
}


def measure() -> dict[str, Any]:
    found: dict[str, Any] = {name: {} for name in VARIANTS}
    for suite in SUITES:
        scores = []
        for task in tracked(suite, tasks(suite)):
            model = fitted(task.train)
            scopes = (adapted(model, task.scope, planner) for planner in VARIANTS.values())
            figures = (flat_and_adapted(scope, task.scope)["auto"] for scope in scopes)
            scores.append([[each["error"], each["log_loss"]] for each in figures])
        for name, (error, loss) in zip(VARIANTS, np.mean(scores, axis=0).round(5), strict=True):
            found[name][suite] = {"error": error, "log_loss": loss}
    return {"variants": found}


def publish() -> None:
    rows = []
    for name, suites in results.load("ablation")["variants"].items():
        groups = [*([suite] for suite in MAIN_SUITES), FOUR_CLASS_SUITES, LOPSIDED_SUITES]
        errors = [np.mean([suites[suite]["error"] for suite in group]) for group in groups]
        rows.append([name, *errors, f"{np.mean([figures['log_loss'] for figures in suites.values()]):.3f}"])
    header = ["Variant", *MAIN_SUITES, "Four classes", "Lopsided", "Log loss, all"]
    results.publish("default.md", "ablation", results.table(header, rows))


if __name__ == "__main__":
    results.command("ablation", __doc__, measure, publish)
