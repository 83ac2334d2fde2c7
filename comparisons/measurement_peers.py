"""Tune the peers for measurements. They are tuned on the very tasks that they are scored on, which favours them."""

from __future__ import annotations

import warnings
from itertools import product
from typing import Any

import numpy as np

from comparisons import results
from comparisons.measured import SUITES, tasks
from pp_scope.evaluation import numeric

GRIDS: dict[str, dict[str, list[Any]]] = {
    "standardised": {"scale": [False, True], "C": [0.03, 1.0]},
    "coral": {"shrinkage": ["auto", 0.5], "C": [0.03, 1.0]},
    "subspace_alignment": {"components": [10, 40], "C": [0.03, 1.0]},
    "optimal_transport": {"blur": [0.02, 0.1]},
    "self_training": {"C": [0.03, 1.0]},
    "extra_trees": {"leaf": [1, 5]},
}


def measure() -> dict[str, Any]:
    """Peer → setting → suite → mean error."""
    found: dict[str, dict[str, dict[str, float]]] = {peer: {} for peer in GRIDS}
    for suite in SUITES:
        each = [(numeric.Measured.of(t.X, t.y, t.new, t.scopes), np.unique(t.y), t.truth) for t in tasks(suite)]
        for peer, grid in GRIDS.items():
            for values in product(*grid.values()):
                settings, run = dict(zip(grid, values, strict=True)), getattr(numeric, peer)
                with warnings.catch_warnings(action="ignore"):
                    wrong = [
                        np.mean(classes[run(data, **settings).argmax(1)] != truth) for data, classes, truth in each
                    ]
                name = ", ".join(f"{key}={value}" for key, value in settings.items())
                found[peer].setdefault(name, {})[suite] = round(100 * float(np.mean(wrong)), 2)
    return {"errors": found}


def best(by_setting: dict[str, dict[str, float]]) -> str:
    """The setting of least geometric mean error."""
    return min(by_setting, key=lambda name: float(np.log(list(by_setting[name].values())).mean()))


def publish() -> None:
    rows = []
    for peer, by_setting in results.load("measurement_peers")["errors"].items():
        cells = [
            f"{by_setting[best(by_setting)][suite]:.1f} ({min(each[suite] for each in by_setting.values()):.1f})"
            for suite in SUITES
        ]
        rows.append([peer.replace("_", " ").capitalize(), *cells])
    results.publish("measurements/vectors.md", "peers", results.table(["Error, %", *SUITES], rows))


if __name__ == "__main__":
    results.command("measurement_peers", __doc__, measure, publish)
