"""Time and peak memory of five commands, at a usual size and at ten times it, on synthetic texts."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.night import make_scope, measured_on, timed

CLASSES, SCOPES, FACTOR = 5, 4, 10
#: Each command's usual number of rows, and its arguments. Those of `predict` need the model that `fit` leaves.
COMMANDS = {
    "fit": (2000, "fit rows.csv --scope scope -o fitted"),
    "predict --report": (5000, "predict model rows.csv --scope scope --report report.html -o out.csv"),
    "predict --time": (2000, "predict model rows.csv --time date --every 7d -o out.csv"),
    "compare": (400, "compare rows.csv --scope scope --methods self-training -o report.html"),
    "context": (1000, "context rows.csv --ignore text --ignore date -o report.html"),
}
ROWS_A_DAY = 100


def make_rows(count: int, seed: int) -> pd.DataFrame:
    """More rows mean more days, and larger scopes. For `context`: a reading, its unit, and noise."""
    rng = np.random.default_rng(seed)
    scopes = [make_scope(rng, f"s{seed}x{number}", count // SCOPES, CLASSES) for number in range(SCOPES)]
    rows = pd.concat(scopes).sample(frac=1, random_state=rng, ignore_index=True)
    unit = rng.integers(3, size=count)
    return rows.assign(
        date=np.datetime64("2025-01-06") + np.arange(count) // ROWS_A_DAY,
        unit=np.array(list("abc"))[unit],
        reading=rng.normal(rows["label"].str[-1].astype(int) + 2 * unit).round(2),
        noise=rng.normal(size=count).round(2),
    )


def measure() -> dict[str, Any]:
    runs = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_rows(COMMANDS["fit"][0], seed=0).to_csv(folder / "rows.csv", index=False)
        timed(folder, "fit", "rows.csv", "--scope", "scope", "-o", "model")
        for title, (usual, arguments) in COMMANDS.items():
            for count in (usual, FACTOR * usual):
                make_rows(count, seed=1).to_csv(folder / "rows.csv", index=False)
                cost = timed(folder, *arguments.split())
                del cost["said"]
                runs.append({"command": title, "rows": count} | cost)
                print(runs[-1], flush=True)
    return {"runs": runs}


def publish() -> None:
    result, lines = results.load("scaling"), []
    for usual, large in zip(result["runs"][::2], result["runs"][1::2], strict=True):
        formats = {"rows": ",", "seconds": ".1f", "cpu_seconds": ".1f", "peak_gib": ".2f"}
        cells = [f"{usual[key]:{spec}} → {large[key]:{spec}}" for key, spec in formats.items()]
        lines.append([f"`{usual['command']}`", *cells])
    table = results.table(["Command", "Rows", "Seconds", "CPU seconds", "Peak memory, GiB"], lines)
    results.publish("measurements/speed.md", "scaling", f"{table}\n\n{measured_on(result)}")


if __name__ == "__main__":
    results.command("scaling", __doc__, measure, publish)
