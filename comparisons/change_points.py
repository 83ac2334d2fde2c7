"""`--every auto` on streams joined from different scopes, and on the same streams shuffled."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import corpus
from pp_scope.streams import cut_windows

#: The corpus, the shortest and the longest segment, and the number of streams.
CASES = (
    ("amazon", 200, 1000, 10),
    ("youtube", 200, 350, 25),
    ("amazon", 100, 200, 10),
    ("youtube", 100, 200, 25),
)
TOLERANCE = 0.05  # of the shorter segment beside a join


def cuts(texts: pd.Series) -> Any:
    windows = cut_windows(pd.date_range("2020-01-01", periods=len(texts), freq="min"), "auto", texts)
    return np.flatnonzero(np.diff(windows.codes)) + 1


def measure(name: str, shortest: int, longest: int, streams: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    scopes = [rows["text"] for _, rows in corpus(name).groupby("scope")]
    counts = dict.fromkeys(("joins", "found", "other_cuts", "shuffled_cuts"), 0)
    for _ in range(streams):
        lengths = rng.integers(shortest, longest + 1, len(scopes))
        order = rng.permutation(len(scopes))
        texts = pd.concat([scopes[i].sample(n, random_state=rng) for i, n in zip(order, lengths, strict=True)])
        found, joins = cuts(texts), np.cumsum(lengths)[:-1]
        near = np.abs(found[:, None] - joins) <= TOLERANCE * np.minimum(lengths[:-1], lengths[1:])
        hits = int(near.any(axis=0).sum())
        counts["joins"] += len(joins)
        counts["found"] += hits
        counts["other_cuts"] += len(found) - hits
        counts["shuffled_cuts"] += len(cuts(texts.sample(frac=1, random_state=rng)))
    print(name, counts, file=sys.stderr)
    return {"corpus": name, "segment_rows": [shortest, longest], "streams": streams} | counts


def publish() -> None:
    header = ["Corpus", "Rows in a segment", "Streams", "Joins found", "Other cuts", "Cuts when shuffled"]
    rows = [
        [
            case["corpus"],
            "{:,} to {:,}".format(*case["segment_rows"]),
            case["streams"],
            f"{case['found']} of {case['joins']}",
            case["other_cuts"],
            case["shuffled_cuts"],
        ]
        for case in results.load("change_points")["cases"]
    ]
    results.publish("measurements/field.md", "change-points", results.table(header, rows))


if __name__ == "__main__":
    results.command("change_points", __doc__, lambda: {"cases": [measure(*case) for case in CASES]}, publish)
