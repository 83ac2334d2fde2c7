"""Does the strength rule carry over? Choose its constants on four corpora, and score them on the fifth."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from itertools import product
from typing import Any

import numpy as np

from comparisons import results
from comparisons.data import MAIN_SUITES, SUITES, Task, tasks
from comparisons.runs import adapted, fitted, flat_and_adapted, tracked
from pp_scope.learning.default.planner import Planner
from pp_scope.learning.default.strength import StrengthRule

#: Each task is run at these strengths, and a rule's error is interpolated between them.
STRENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
CANDIDATES = [
    StrengthRule(*constants)
    for constants in product(
        (0.3, 0.4, 0.6), (100, 175, 300, 500), (4, 8, 12), (0.8, 0.85, 0.9), (0.05, 0.1), (0, 0.1, 0.2)
    )
]


@dataclass(frozen=True)
class _Listener(StrengthRule):
    heard: list[tuple[float, float, float, int]] = field(default_factory=list)

    def __call__(self, rows: float, alignment: float, imbalance: float, n_classes: int) -> float:
        self.heard.append((rows, alignment, imbalance, n_classes))
        return STRENGTHS[0]


def errors_of_rules(task: Task) -> list[float]:
    """The flat error, and then each candidate's."""
    model, listener = fitted(task.train), _Listener()
    first = flat_and_adapted(adapted(model, task.scope, Planner(rule=listener)), task.scope)
    if not listener.heard:  # it backed off
        return [first["flat"]["error"]] * (1 + len(CANDIDATES))
    others = (flat_and_adapted(adapted(model, task.scope, Planner(), strength=s), task.scope) for s in STRENGTHS[1:])
    curve = [scores["auto"]["error"] for scores in (first, *others)]
    chosen = [rule(*listener.heard[0]) for rule in CANDIDATES]
    return [first["flat"]["error"], *np.interp(np.log(chosen), np.log(STRENGTHS), curve)]


def measure() -> dict[str, Any]:
    errors = {suite: np.mean(list(map(errors_of_rules, tracked(suite, tasks(suite)))), axis=0) for suite in SUITES}
    held_out = {}
    for corpus in MAIN_SUITES:
        own = [suite for suite in SUITES if suite.startswith(corpus)]
        # The least geometric mean of the error, so that a hard suite does not outweigh the others.
        best = int(np.mean([np.log(errors[suite][1:]) for suite in SUITES if suite not in own], axis=0).argmin())
        scores = {
            suite: {"flat": round(errors[suite][0], 2), "auto": round(errors[suite][1 + best], 2)} for suite in own
        }
        held_out[corpus] = {"rule": asdict(CANDIDATES[best]), "suites": scores}
    return {"held_out": held_out}


def publish() -> None:
    rows = []
    for corpus, found in results.load("carry_over")["held_out"].items():
        scores = [found["suites"].get(corpus + ending) for ending in ("", "-4", " lopsided")]
        cells = [f"{score['flat']:.2f} → {score['auto']:.2f}" if score else "" for score in scores]
        rows.append([corpus, ", ".join(f"{value:g}" for value in found["rule"].values()), *cells])
    header = ["Held out", "Constants chosen without it", "Two classes", "Four classes", "Lopsided"]
    results.publish("default.md", "carry-over", results.table(header, rows))


if __name__ == "__main__":
    results.command("carry_over", __doc__, measure, publish)
