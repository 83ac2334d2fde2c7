"""Pictures of a scope's measurements against training's, before and after adapting."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.patches import Ellipse

from pp_scope.reports.page import chart
from pp_scope.reports.trends import colour


def pictures(moves: dict[str, Any]) -> list[tuple[str, Markup]]:
    """Each with its caption. They share their axes, so that the eye can compare them."""
    stages = {
        name: moves[key] for key, name in (("before", "Before adapting"), ("after", "After adapting")) if moves[key]
    }
    everything = np.vstack([moves["training"], *stages.values()])[:, :2]
    low, high = np.quantile(everything, [0.002, 0.998], axis=0)
    limits = np.column_stack([low, high]) + np.outer(0.06 * (high - low) + 0.01, [-1, 1])
    return [
        (name, chart(partial(_draw, moves["training"], rows, limits), f"{name}: the scope's rows over training's"))
        for name, rows in stages.items()
    ]


def _draw(training: list[list[float]], scope: list[list[float]], limits: np.ndarray, axes: Any) -> None:
    """Each row is x, y and a class. Training's are faint, within a ring of two standard deviations for each class."""
    for rows, style in ((np.array(training), {"s": 7, "alpha": 0.16}), (np.array(scope), {"s": 9, "alpha": 0.85})):
        colours = [colour(int(label)) for label in rows[:, 2]]
        axes.scatter(rows[:, 0], rows[:, 1], c=colours, linewidths=0, rasterized=True, **style)
    rows = np.array(training)
    for label in np.unique(rows[:, 2]):
        if len(own := rows[rows[:, 2] == label, :2]) > 2:
            variances, directions = np.linalg.eigh(np.cov(own.T))
            width, height = 4 * np.sqrt(np.maximum(variances, 0))
            angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
            ring: dict[str, Any] = {"fill": False, "color": colour(int(label)), "linestyle": "--", "linewidth": 1.1}
            axes.add_patch(Ellipse(own.mean(axis=0), width, height, angle=angle, **ring))
    axes.set(xlim=limits[0], ylim=limits[1], xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
