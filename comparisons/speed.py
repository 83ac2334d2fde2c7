"""EP's speed beside its baselines, and how time and memory grow with edges and classes."""

from __future__ import annotations

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from comparisons import results
from comparisons.data import large_scope, tasks
from comparisons.runs import adapted, fitted, tracked
from comparisons.suite import self_training, vectoriser
from pp_scope import ScopeClassifier, ScopeWarning, infer, load
from pp_scope.inference.ep import driver as ep
from pp_scope.inference.ep.layout import lay_out

_SWEEPS = 20


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The median wall time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def cold_and_warm(work: Callable[[], Any], repeats: int = 3) -> dict[str, float]:
    return {"cold": seconds(work), "warm": seconds(work, repeats)}


def sweep() -> dict[str, float]:
    """One sweep of the default's own network, quadrature included."""
    task = large_scope()
    network = adapted(fitted(task.train), task.scope).network
    usual, features, vector = ep.default_precision(network), network.local_features, np.ones(network.n_rows)
    problem = jax.device_put(lay_out(network, np.dtype(usual.dtype), usual.quadrature_threshold))
    limits = np.int32(_SWEEPS), usual.dtype(0.9), usual.dtype(0)  # a tolerance of zero is never met

    def run() -> None:
        assert ep.iterate(problem, *limits, nodes=usual.nodes).iterations == _SWEEPS

    ours = cold_and_warm(run, 5)["warm"] / _SWEEPS
    return {"ours": ours, "baseline": seconds(lambda: features @ (features.T @ vector), 25), "edges": features.nnz}


def against_self_training(from_text: bool) -> dict[str, float]:
    task = large_scope()
    texts, labels = [*task.train["text"], *task.scope["text"]], pd.factorize(task.train["label"], sort=True)[0]
    rows = texts if from_text else vectoriser().fit_transform(texts)
    train, scope = rows[: len(labels)], rows[len(labels) :]
    ours = cold_and_warm(lambda: ScopeClassifier().fit(train, labels).predict(scope))
    baseline = seconds(lambda: self_training(vectoriser().fit_transform(texts) if from_text else rows, labels), 3)
    return ours | {"baseline": baseline}


def against_nuts() -> dict[str, float]:
    task = tasks("reuters")[0]
    network = adapted(fitted(task.train), task.scope).network
    nuts = cold_and_warm(lambda: infer(network, "nuts"), 1)
    return {"ours": seconds(lambda: infer(network), 9), "baseline": nuts["warm"], "rows": network.n_rows}


def growth(times: int, n_classes: int) -> dict[str, float]:
    """`adapt` on a matrix. A larger scope repeats the large one, each repeat losing a random tenth of its entries."""
    task, rng = large_scope(n_classes), np.random.default_rng(0)
    matrix = vectoriser().fit_transform([*task.train["text"], *task.scope["text"]]).astype(np.float32)
    model, parts = ScopeClassifier(), [matrix[len(task.train) :]]
    fit_seconds = seconds(partial(model.fit, matrix[: len(task.train)], task.train["label"]), 3)
    for _ in range(times - 1):
        parts.append(parts[0].copy())
        parts[-1].data *= rng.random(parts[-1].nnz) > 0.1
        parts[-1].eliminate_zeros()
    rows = sparse.vstack(parts, format="csr")
    seen: dict[str, float] = {}
    del matrix, parts

    def work() -> None:
        scope = model.adapt(rows)
        seen.update(rows=rows.shape[0], edges=scope.network.local_features.nnz, sweeps=scope.posterior.iterations)

    return cold_and_warm(work) | seen | {"classes": n_classes, "fit": fit_seconds}


def compilations() -> dict[str, float]:
    task, rng = large_scope(), np.random.default_rng(0)
    model, sizes = fitted(task.train), rng.choice(np.arange(50, 2001), 200, replace=False)
    took = seconds(lambda: [model.predict(task.scope["text"].sample(size, random_state=rng)) for size in sizes])
    return {"count": cast(Any, ep.iterate)._cache_size(), "seconds": took}


def tiny_scopes() -> dict[str, float]:
    """Seconds for each scope of 5 to 50 comments: all of `adapt`, and its compiled solver, in turn and under vmap."""
    task, rng = tasks("youtube")[0], np.random.default_rng(0)
    model, cuts = fitted(task.train), [task.scope.sample(rng.integers(5, 51), random_state=rng) for _ in range(100)]
    laid_out = (lay_out(adapted(model, cut).network, np.dtype(float), ep.FINE.quadrature_threshold) for cut in cuts)
    by_shape: dict[Any, list[Any]] = {}
    for problem in laid_out:
        by_shape.setdefault(tuple(array.shape for array in jax.tree.leaves(problem)), []).append(problem)
    alike = max(by_shape.values(), key=len)

    def solve(problem: Any) -> Any:
        return ep.iterate(problem, np.int32(1000), np.float64(0.9), np.float64(ep.FINE.tolerance), ep.FINE.nodes)

    with jax.enable_x64(True):
        together = jax.jit(jax.vmap(solve))
        in_turn = cold_and_warm(lambda: [jax.device_get(solve(problem)) for problem in alike])
        stacked = cold_and_warm(lambda: jax.device_get(together(jax.tree.map(lambda *each: np.stack(each), *alike))))
    whole = seconds(lambda: [adapted(model, cut) for cut in cuts], 3) / len(cuts)
    return {"adapt": whole, "in_turn": in_turn["warm"] / len(alike), "stacked": stacked["warm"] / len(alike)}


def help_imports() -> dict[str, Any]:
    command = [sys.executable, "-X", "importtime", "-c", "from pp_scope.cli.app import main; main()", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    heavy = sorted({"jax", "sklearn"} & {line.rpartition("|")[2].strip() for line in lines})
    return {"heavy": heavy, "seconds": seconds(lambda: subprocess.run(command, capture_output=True, check=True), 5)}


def serving() -> dict[str, float]:
    task = tasks("reuters")[0]
    with tempfile.TemporaryDirectory() as folder:
        adapted(fitted(task.train), task.scope).predictor.save(Path(folder) / "served")
        served = load(Path(folder) / "served")
    times = [seconds(partial(served.predict_proba, [text])) for text in task.scope["text"]]
    return {"median": float(np.median(times)), "slowest_percent": float(np.percentile(times, 99))}


JOBS: dict[str, tuple[Any, ...]] = {
    "sweep": (sweep,),
    "matrix": (against_self_training, False),
    "text": (against_self_training, True),
    "nuts": (against_nuts,),
    **{f"growth {times}, {k}": (growth, times, k) for times, k in ((1, 2), (3, 2), (10, 2), (1, 20))},
    "compilations": (compilations,),
    "tiny": (tiny_scopes,),
    "help": (help_imports,),
    "serving": (serving,),
}


def _job(name: str) -> dict[str, Any]:
    warnings.simplefilter("ignore", ScopeWarning)
    found = JOBS[name][0](*JOBS[name][1:])
    return found | {"peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def measure() -> dict[str, Any]:
    """Each job has a new process, so that its cold time and its peak memory are its own."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return {name: pool.submit(_job, name).result() for name in tracked("Speed", list(JOBS))}


def publish() -> None:
    found = results.load("speed")
    one, matrix, text, nuts = (found[name] for name in ("sweep", "matrix", "text", "nuts"))
    base, tenfold, classes = (found[f"growth {name}"] for name in ("1, 2", "10, 2", "1, 20"))

    def versus(job: dict[str, float]) -> list[str]:
        ours = f"{job['warm']:.1f} s ({job['cold']:.1f} cold)"
        return [ours, f"{job['baseline']:.1f} s", f"{job['baseline'] / job['warm']:.1f}×"]

    def grown(job: dict[str, float], with_fit: bool = False) -> list[str]:
        ours, once = (each["warm"] + with_fit * each["fit"] for each in (job, base))
        return [f"{ours:.1f} s", f"{once:.1f} s", f"{ours / once:.1f}×, {job['peak_gib']:.1f} GiB"]

    rows = [
        [
            "One sweep ÷ SciPy's `Z @ (Z.T @ v)`",
            *(f"{1000 * one[key]:.1f} ms" for key in ("ours", "baseline")),
            f"{one['ours'] / one['baseline']:.1f}×",
            "≤ 5×",
        ],
        ["Self-training ÷ `fit` + `predict`, on a matrix", *versus(matrix), "≥ 3×"],
        ["The same from raw text", *versus(text), "≥ 1.5×"],
        [
            f"NUTS ÷ EP, {nuts['rows']} rows, both warm",
            f"{1000 * nuts['ours']:.0f} ms",
            f"{nuts['baseline']:.1f} s",
            f"{nuts['baseline'] / nuts['ours']:.0f}×",
            "",
        ],
        ["`adapt` on ten times the scope ÷ once", *grown(tenfold), "≤ 12×, ≤ 4 GiB"],
        ["The same, with `fit` in both", *grown(tenfold, True), ""],
        ["`adapt` with 20 classes ÷ 2", *grown(classes), "≤ 15×, ≤ 4 GiB"],
        ["The same, with `fit` in both", *grown(classes, True), ""],
        [
            "200 scopes of 50 to 2,000 rows",
            f"{found['compilations']['seconds']:.0f} s",
            "",
            f"{found['compilations']['count']} compilations",
            "≤ 12",
        ],
        [
            "A scope of 5 to 50 rows",
            f"{1000 * found['tiny']['adapt']:.0f} ms",
            "",
            f"the solver takes {1000 * found['tiny']['in_turn']:.1f} ms, "
            f"or {1000 * found['tiny']['stacked']:.1f} ms stacked under `vmap`",
            "",
        ],
        [
            "`pp-scope --help`",
            f"{found['help']['seconds']:.2f} s",
            "",
            f"imports {' and '.join(found['help']['heavy']) or 'neither'}",
            "neither JAX nor scikit-learn",
        ],
        [
            "Serving one Reuters story",
            f"{1000 * found['serving']['median']:.1f} ms",
            "",
            f"99% within {1000 * found['serving']['slowest_percent']:.1f} ms",
            "",
        ],
    ]
    note = "Measured on {machine}, with Python {python}, JAX {jax} and scikit-learn {scikit-learn}.".format(
        **found["environment"]
    )
    results.publish(
        "speed.md", "speed", results.table(["Measure", "Ours", "Baseline", "Result", "Target"], rows) + f"\n\n{note}"
    )
    jobs = [job for name, job in found.items() if name.startswith("growth")]
    rows = [
        [f"{j['rows']:,}", j["classes"], f"{j['edges'] / 1e6:.1f}", j["sweeps"], j["cold"], j["warm"], j["peak_gib"]]
        for j in jobs
    ]
    header = ["Rows", "Classes", "Edges, millions", "Sweeps", "Cold, s", "Warm, s", "Peak, GiB"]
    results.publish("speed.md", "growth", results.table(header, rows))


if __name__ == "__main__":
    results.command("speed", __doc__, measure, publish)
