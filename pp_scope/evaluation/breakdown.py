"""A manager's first questions: which classes go wrong, for which others, and how much can run unattended."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pp_scope.features.kinds import Integers
from pp_scope.network import Floats

CONFUSIONS = 15
AUTOMATION_STEPS = 20


def by_class(truth: Integers, before: Integers, after: Integers, names: Sequence[str]) -> list[dict[str, Any]]:
    """Each class's rows, and its precision and recall after adapting and ``flat``, before. None is 0 of 0."""

    def count(labels: Integers) -> list[int]:
        return list(np.bincount(labels, minlength=len(names)).tolist())

    table: list[dict[str, Any]] = [{"name": name, "rows": rows} for name, rows in zip(names, count(truth), strict=True)]
    for prefix, predicted in (("", after), ("flat_", before)):
        for line, right, claimed in zip(table, count(truth[predicted == truth]), count(predicted), strict=True):
            line[f"{prefix}precision"] = right / claimed if claimed else None
            line[f"{prefix}recall"] = right / line["rows"] if line["rows"] else None
    return table


def confusions(truth: Integers, before: Integers, after: Integers, names: Sequence[str]) -> list[dict[str, Any]]:
    """The commonest mistakes, before or after adapting, with the rows of each."""
    flat, adapted = (
        Counter(zip(truth[p != truth].tolist(), p[p != truth].tolist(), strict=True)) for p in (before, after)
    )
    return [
        {"label": names[pair[0]], "predicted": names[pair[1]], "rows": adapted[pair], "flat_rows": flat[pair]}
        for pair, _ in (adapted | flat).most_common(CONFUSIONS)
    ]


def automation(wrong: NDArray[np.bool_], confidence: Floats) -> list[dict[str, float]]:
    """The error among the most confident rows, for growing shares of all rows.

    Rows of equal confidence share their errors, so that the order of the file decides nothing.
    """
    _, group, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    errors = np.cumsum(np.repeat(np.bincount(group, wrong) / sizes, sizes))
    steps = np.arange(1, AUTOMATION_STEPS + 1)
    taken = -(-steps * len(wrong) // AUTOMATION_STEPS)
    return [
        {"share": step / AUTOMATION_STEPS, "error": float(errors[rows - 1] / rows)}
        for step, rows in zip(steps.tolist(), taken, strict=True)
    ]
