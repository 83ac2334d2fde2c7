"""A night's work: 300 synthetic scopes of 5 to 50,000 rows with 40 uneven classes, through the CLI."""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from scipy.stats import norm

from comparisons import results

SCOPES, SMALLEST, MEDIAN, LARGEST, CLASSES = 300, 5, 150, 50_000, 40
TRAINING_SCOPES, TRAINING_ROWS = 10, 400
WORDS_PER_ROW = 20
COMMON_WORDS, SHARED_CLASS_WORDS, OWN_CLASS_WORDS = 5000, 30, 8
#: Each word is common, or a class's word in every scope, or a class's word in this scope alone.
SOURCES = (0.7, 0.15, 0.15)
STRAY_RATE = 0.2  # A class's word comes from another class.
BANDS = ((0, 49), (50, 499), (500, 4999), (5000, LARGEST))


def scope_sizes(scopes: int, largest: int) -> np.ndarray:
    """Log-normal quantiles, with one spread below the median and another above, so as to meet both ends."""
    z = norm.ppf((np.arange(scopes) + 0.5) / scopes)
    return np.exp(np.interp(z, [z[0], 0, z[-1]], np.log([SMALLEST, MEDIAN, largest]))).round().astype(int)


def zipf(size: int) -> np.ndarray:
    weights = 1 / np.arange(1, size + 1)
    return weights / weights.sum()


def make_scope(rng: np.random.Generator, name: str, rows: int, classes: int = CLASSES) -> pd.DataFrame:
    """Class shares follow Zipf's law on average, and differ from scope to scope."""
    shares, shape = rng.dirichlet(classes * zipf(classes)), (rows, WORDS_PER_ROW)
    labels = rng.choice(classes, rows, p=shares)
    owners = np.where(rng.random(shape) < STRAY_RATE, rng.choice(classes, shape, p=shares), labels[:, None])
    common, shared, own = (
        rng.choice(size, shape, p=zipf(size)) for size in (COMMON_WORDS, SHARED_CLASS_WORDS, OWN_CLASS_WORDS)
    )
    vocabulary = np.array(
        [f"w{i}" for i in range(COMMON_WORDS)]
        + [f"c{k}w{i}" for k in range(classes) for i in range(SHARED_CLASS_WORDS)]
        + [f"{name}c{k}w{i}" for k in range(classes) for i in range(OWN_CLASS_WORDS)],
        dtype=object,
    )
    shared += COMMON_WORDS + owners * SHARED_CLASS_WORDS
    own += COMMON_WORDS + classes * SHARED_CLASS_WORDS + owners * OWN_CLASS_WORDS
    words = vocabulary[np.choose(rng.choice(len(SOURCES), shape, p=SOURCES), [common, shared, own])]
    return pd.DataFrame(
        {"scope": name, "text": [" ".join(row) for row in words], "label": [f"class{k:02}" for k in labels]}
    )


def timed(folder: Path, *arguments: str) -> dict[str, Any]:
    """Run one command with an empty compilation cache. Memory is the sum over its processes."""
    command = [sys.executable, "-c", "from pp_scope.cli.app import main; main()", *arguments, "--json"]
    environment = os.environ | {"PP_SCOPE_CACHE": tempfile.mkdtemp(dir=folder)}
    start, before, peak = time.perf_counter(), os.times(), 0
    with (folder / "said.json").open("w") as said:
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=said)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(True)]))
            time.sleep(0.1)
    if process.returncode not in (0, 5):
        raise SystemExit(f"pp-scope {arguments[0]} ended with status {process.returncode}")
    return {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": sum(os.times()[2:4]) - sum(before[2:4]),
        "peak_gib": peak / 2**30,
        "said": json.loads((folder / "said.json").read_text(encoding="utf-8")),
    }


def measure(scopes: int, largest: int, jobs: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    train = pd.concat(make_scope(rng, f"t{i}", TRAINING_ROWS) for i in range(TRAINING_SCOPES))
    night = pd.concat(make_scope(rng, f"s{i}", rows) for i, rows in enumerate(scope_sizes(scopes, largest)))
    night = night.sample(frac=1, random_state=rng, ignore_index=True)
    print(f"{len(night):,} rows in {scopes} scopes", file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train.to_csv(folder / "train.csv", index=False)
        night.drop(columns="label").to_csv(folder / "night.csv", index=False)
        fit = timed(folder, "fit", "train.csv", "--scope", "scope", "-o", "model")
        predict = timed(folder, "predict", "model", "night.csv", "--scope", "scope", f"-j{jobs}", "-o", "out.csv")
        written = pd.read_csv(folder / "out.csv", usecols=["prediction", "flat_prediction"])
    fit.pop("said")
    records, wrong = predict.pop("said")["scopes"], written.ne(night["label"], axis=0)
    bands = []
    for low, high in BANDS:
        if members := [record for record in records if low <= record["rows"] <= high]:
            rows = wrong[night["scope"].isin([record["name"] for record in members])]
            sizes = [record["rows"] for record in members]
            bands.append(
                {
                    "sizes": f"{min(sizes):,} to {max(sizes):,}",
                    "scopes": len(members),
                    "rows": len(rows),
                    "statuses": Counter(record["status"].partition(":")[0] for record in members),
                    "flat_error": 100 * rows["flat_prediction"].mean(),
                    "error": 100 * rows["prediction"].mean(),
                }
            )
    return {"jobs": jobs, "training_rows": len(train), "fit": fit, "predict": predict, "bands": bands}


def measured_on(result: dict[str, Any]) -> str:
    return "Measured on {machine}, with Python {python} and JAX {jax}.".format(**result["environment"])


def as_markdown(result: dict[str, Any]) -> str:
    steps = {
        f"`fit`, {result['training_rows']:,} rows": result["fit"],
        f"`predict --jobs {result['jobs']}`, {sum(b['rows'] for b in result['bands']):,} rows": result["predict"],
    }
    costs = [[name, f"{s['seconds']:.0f}", f"{s['cpu_seconds']:.0f}", s["peak_gib"]] for name, s in steps.items()]
    bands = [
        [
            band["sizes"],
            band["scopes"],
            f"{band['rows']:,}",
            ", ".join(f"{count} {status}" for status, count in sorted(band["statuses"].items())),
            band["flat_error"],
            band["error"],
        ]
        for band in result["bands"]
    ]
    parts = [
        results.table(["Command", "Seconds", "CPU seconds", "Peak memory, GiB"], costs),
        results.table(["Rows in a scope", "Scopes", "Rows", "Status", "Flat error, %", "Adapted, %"], bands),
    ]
    if "environment" in result:
        parts.append(measured_on(result))
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--small", action="store_true", help="print a run of 30 scopes, and save nothing")
    parser.add_argument("--publish-only", action="store_true")
    options = parser.parse_args()
    if options.small:
        print(as_markdown(measure(SCOPES // 10, LARGEST // 10, options.jobs)))
        return
    if not options.publish_only:
        results.save("night", measure(SCOPES, LARGEST, options.jobs))
    results.publish("measurements/speed.md", "night", markdown := as_markdown(results.load("night")))
    print(markdown)


if __name__ == "__main__":
    main()
