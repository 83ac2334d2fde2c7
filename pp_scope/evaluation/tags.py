"""The figures of `score` and `compare` for tags. A row is wrong if any of its tags is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pp_scope.features.kinds import Mask
from pp_scope.learning.tags.measures import average_precision, f1
from pp_scope.network import Floats


class Tagged(NamedTuple):
    """Predicted tags, (n, T); and their probabilities and each row's confidence, where there are any."""

    chosen: Mask
    proba: Floats | None = None
    confidence: Floats | None = None

    def take(self, rows: Any) -> Tagged:
        """These rows."""
        return Tagged(*(None if each is None else each[rows] for each in self))  # type: ignore[arg-type]


def by_tag(truth: Floats, before: Tagged, after: Tagged, names: Sequence[str]) -> list[dict[str, Any]]:
    """As `breakdown.by_class`, with each tag's average precision. ``truth`` is NaN where nothing is known."""
    has, said = truth == 1, ~np.isnan(truth)
    table: list[dict[str, Any]] = [
        {"name": n, "rows": int(rows)} for n, rows in zip(names, has.sum(axis=0), strict=True)
    ]
    for prefix, found in (("", after), ("flat_", before)):
        figures = (found.chosen & has).sum(axis=0), (found.chosen & said).sum(axis=0), _ranking(truth, found)
        for line, right, claimed, ranking in zip(table, *(each.tolist() for each in figures), strict=True):
            line[f"{prefix}precision"] = right / claimed if claimed else None
            line[f"{prefix}recall"] = right / line["rows"] if line["rows"] else None
            line[f"{prefix}average_precision"] = None if np.isnan(ranking) else ranking
    return table


def overall(truth: Floats, found: Tagged, prefix: str = "") -> dict[str, float | None]:
    """Micro-F1; and macro-F1 and mean average precision, over the tags that these rows have."""
    has, chosen = truth == 1, found.chosen & ~np.isnan(truth)
    present, ranking = np.flatnonzero(has.any(axis=0)), _ranking(truth, found)
    figures = {
        "micro_f1": f1(has, chosen),
        "macro_f1": float(np.mean([f1(has[:, tag], chosen[:, tag]) for tag in present])) if len(present) else None,
        "mean_average_precision": None if np.isnan(ranking).all() else float(np.nanmean(ranking)),
    }
    return {prefix + name: figure for name, figure in figures.items()}


def _ranking(truth: Floats, found: Tagged) -> Floats:
    if found.proba is None:
        return np.full(truth.shape[1], np.nan)
    return average_precision(truth == 1, np.where(np.isnan(truth), -1.0, found.proba))
