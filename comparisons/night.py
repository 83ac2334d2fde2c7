"""Whole commands on synthetic texts: a night of 300 scopes, and five commands on ten times their usual rows."""

from __future__ import annotations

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

FEW_CLASSES, FEW_SCOPES, FACTOR = 5, 4, 10
#: Each command's usual number of rows, and its arguments. Those of `predict` need the model that `fit` leaves.
COMMANDS = {
    "fit": (2000, "fit rows.csv --scope scope -o fitted"),
    "predict --report": (5000, "predict model rows.csv --scope scope --report report.html -o out.csv"),
    "predict --time": (2000, "predict model rows.csv --time date --every 7d -o out.csv"),
    "compare": (400, "compare rows.csv --scope scope --methods self-training -o report.html"),
    "context": (1000, "context rows.csv --ignore text --ignore date -o report.html"),
}
ROWS_A_DAY = 100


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
    command = [Path(sys.executable).with_name("pp-scope"), *arguments, "--json"]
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


def measure_night(scopes: int = SCOPES, largest: int = LARGEST, jobs: int = 2) -> dict[str, Any]:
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
    return "\n\n".join([*parts, measured_on(result)])


def make_rows(count: int, seed: int) -> pd.DataFrame:
    """More rows mean more days, and larger scopes. For `context`: a reading, its unit, and noise."""
    rng = np.random.default_rng(seed)
    scopes = [make_scope(rng, f"s{seed}x{number}", count // FEW_SCOPES, FEW_CLASSES) for number in range(FEW_SCOPES)]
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
    return measure_night() | {"runs": runs}


def publish() -> None:
    result, lines = results.load("night"), []
    for usual, large in zip(result["runs"][::2], result["runs"][1::2], strict=True):
        formats = {"rows": ",", "seconds": ".1f", "cpu_seconds": ".1f", "peak_gib": ".2f"}
        cells = [f"{usual[key]:{spec}} → {large[key]:{spec}}" for key, spec in formats.items()]
        lines.append([f"`{usual['command']}`", *cells])
    table = results.table(["Command", "Rows", "Seconds", "CPU seconds", "Peak memory, GiB"], lines)
    results.show("time-night", as_markdown(result))
    results.show("time-scaling", table)


if __name__ == "__main__":
    results.command("night", __doc__, measure, publish)
