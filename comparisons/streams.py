"""Reuters in date order: windows, with and without their past, against the flat model and one scope."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import corpus, segments
from pp_scope import ScopeClassifier, Stream

LENGTHS = ("1d", "1w", "30d", "auto")


def measure() -> dict[str, Any]:
    train, *later = segments(corpus("reuters"))
    rows = pd.concat(later)
    model = ScopeClassifier().fit(train["text"], train["label"])

    def error(labels: Any) -> float:
        return 100 * float(np.mean(labels != rows["label"]))

    whole, windows = model.adapt(rows["text"]), {}
    for every in LENGTHS:
        alone, drawn = (Stream(model, every, past=past).predict(rows["text"], rows["date"]) for past in (0, None))
        right_alone, right_drawn = (table["prediction"] == rows["label"] for table in (alone, drawn))
        windows[every] = {
            "count": alone["scope"].nunique(),
            "alone": error(alone["prediction"]),
            "with_past": error(drawn["prediction"]),
            "mended": int((right_drawn & ~right_alone).sum()),
            "broken": int((right_alone & ~right_drawn).sum()),
        }
        print(every, windows[every], file=sys.stderr)
    return {
        "rows": len(rows),
        "flat": error(whole.flat_labels),
        "one_scope": error(whole.labels),
        "windows": windows,
    }


def publish() -> None:
    result = results.load("streams")
    header = [
        "`--every`",
        "Windows",
        "Flat",
        "Windows alone",
        "With the past",
        "Rows mended : broken by the past",
        "One scope",
    ]
    rows = [
        [
            f"`{every}`",
            w["count"],
            result["flat"],
            w["alone"],
            w["with_past"],
            f"{w['mended']} : {w['broken']}",
            result["one_scope"],
        ]
        for every, w in result["windows"].items()
    ]
    results.publish("measurements/field.md", "streams", results.table(header, rows))


if __name__ == "__main__":
    results.command("streams", __doc__, measure, publish)
