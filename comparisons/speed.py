"""Speed beside its baselines, and how time and memory grow with rows and classes."""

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
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.semi_supervised import SelfTrainingClassifier

from comparisons import results
from comparisons.data import corpus, large_scope, tasks, whole_banking77
from comparisons.runs import adapted, fitted, logistic, tracked
from pp_scope import ScopeClassifier, ScopeWarning, infer, load

_COMMAND = (str(Path(sys.executable).with_name("pp-scope")),)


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


def vectoriser() -> TfidfVectorizer:
    return TfidfVectorizer(token_pattern=r"\b[a-zA-Z]{2,}\b", sublinear_tf=True)


def self_training(matrix: Any, labels: Any) -> Any:
    """The probabilities of the rows that follow the labelled ones. ``labels`` are class positions."""
    partial = np.r_[labels, np.full(matrix.shape[0] - len(labels), -1)]
    with warnings.catch_warnings(action="ignore"):
        model = SelfTrainingClassifier(logistic(100).set_params(max_iter=100)).fit(matrix, partial)
    return model.predict_proba(matrix[len(labels) :])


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


def many_classes() -> dict[str, float]:
    task = whole_banking77()
    texts, labels, scope = task.train["text"].tolist(), task.train["label"].tolist(), task.scope["text"].tolist()
    usual = make_pipeline(TfidfVectorizer(), LogisticRegression(C=30, max_iter=300))
    ours = cold_and_warm(lambda: ScopeClassifier().fit(texts, labels).adapt(scope))
    return ours | {"baseline": seconds(lambda: usual.fit(texts, labels).predict(scope), 3)}


def thousand_classes() -> dict[str, float]:
    """Each of banking77's intents is dealt out among thirteen classes."""
    rows = corpus("banking77").sample(5000, random_state=0)
    texts, labels = rows["text"].tolist(), pd.factorize(rows["label"] + (np.arange(5000) % 13).astype(str))[0] % 1000
    usual = make_pipeline(TfidfVectorizer(), LogisticRegression(C=30, max_iter=300))
    return {
        "ours": seconds(lambda: ScopeClassifier().fit(texts, labels), 3),
        "baseline": seconds(lambda: usual.fit(texts, labels), 3),
    }


def small_scopes() -> dict[str, float]:
    rows = corpus("airline_tweets")
    model, texts = fitted(rows[:4000]), rows["text"][4000:14000].tolist()
    ours = cold_and_warm(lambda: model.predict(texts, np.arange(len(texts)) // 20))
    return ours | {"baseline": cold_and_warm(lambda: model.predict(texts))["warm"]}


def start_up() -> dict[str, float]:
    """Whole processes, taken in turn. The first of each fills the caches, and does not count."""
    with tempfile.TemporaryDirectory() as folder:
        run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
        run([*_COMMAND, "demo", "-o", "."])
        predict = [*_COMMAND, "predict", "model.ppscope", "new.csv", "--scope", "scope", "-o", "out.csv"]
        commands = predict, [sys.executable, "-c", "import jax, pandas, scipy.sparse"], [*predict, "--jobs", "2"]
        times = [[seconds(partial(run, command)) for command in commands] for _ in range(8)]
    return dict(zip(("warm", "baseline", "two_jobs"), np.median(times[1:], axis=0).tolist(), strict=True))


def growth(times: int, n_classes: int) -> dict[str, float]:
    """On a matrix. More rows are repeats of the large scope's, each losing a random tenth of its entries."""
    task, rng = large_scope(n_classes), np.random.default_rng(0)
    matrix = vectoriser().fit_transform([*task.train["text"], *task.scope["text"]]).astype(np.float32)
    labels, n_train = np.concatenate([task.train["label"], task.scope["label"]]), len(task.train)
    fit_seconds = seconds(partial(ScopeClassifier().fit, matrix[: times * n_train], labels[: times * n_train]), 3)
    model, parts = ScopeClassifier().fit(matrix[:n_train], labels[:n_train]), [matrix[n_train:]]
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

    return cold_and_warm(work) | seen | {"classes": n_classes, "fit": fit_seconds, "fit_rows": times * n_train}


def serving() -> dict[str, float]:
    task = tasks("reuters")[0]
    with tempfile.TemporaryDirectory() as folder:
        adapted(fitted(task.train), task.scope).predictor.save(Path(folder) / "served")
        served = load(Path(folder) / "served")
    usual = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(task.train["text"], task.train["label"])
    times = [[seconds(partial(each.predict_proba, [text])) for each in (served, usual)] for text in task.scope["text"]]
    return dict(zip(("ours", "baseline"), np.median(times, axis=0).tolist(), strict=True))


JOBS: dict[str, tuple[Any, ...]] = {
    "matrix": (against_self_training, False),
    "text": (against_self_training, True),
    "nuts": (against_nuts,),
    "classes": (many_classes,),
    "thousand": (thousand_classes,),
    "small": (small_scopes,),
    "start": (start_up,),
    **{f"growth {times}, {k}": (growth, times, k) for times, k in ((1, 2), (10, 2), (1, 20))},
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

    def shown(time: float) -> str:
        return f"{time:.2f} s" if time >= 0.1 else f"{1000 * time:.1f} ms"

    def beside(title: str, name: str, baseline: str) -> list[str]:
        job = found[name]
        ours, other = job.get("warm", job.get("ours")), job["baseline"]
        verdict = f"{other / ours:.1f} times as fast" if ours < other else f"{ours / other:.2f} times as long"
        return [title, shown(ours), baseline, shown(other), verdict]

    rows = [
        beside("`fit` and `adapt` on all of banking77", "classes", "`TfidfVectorizer`, `LogisticRegression(C=30)`"),
        beside("`fit` on 5,000 of its rows, in about 1,000 classes", "thousand", "The same"),
        beside("`fit` and `predict` on the large scope, from text", "text", "Self-training"),
        beside("The same on a matrix", "matrix", "Self-training"),
        beside("10,000 airline tweets as 500 scopes of 20", "small", "The same rows as one scope"),
        beside("`pp-scope predict` on the demo's files", "start", "Importing JAX, pandas and SciPy"),
        ["The same with `--jobs 2`", shown(found["start"]["two_jobs"]), "", "", ""],
        beside("Serving one Reuters story", "serving", "A pipeline of TF-IDF and logistic regression"),
        beside(f"EP on {found['nuts']['rows']} Reuters stories", "nuts", "NUTS"),
    ]
    note = "Measured on {machine}, with Python {python}, JAX {jax} and scikit-learn {scikit-learn}."
    table = results.table(["Job", "Time", "Baseline", "Its time", "Ours is"], rows)
    results.show("time-speed", f"{table}\n\n{note.format(**found['environment'])}")

    jobs = [job for name, job in found.items() if name.startswith("growth")]
    rows = [
        [
            j["classes"],
            f"{j['fit_rows']:,}",
            shown(j["fit"]),
            f"{j['rows']:,}",
            j["sweeps"],
            shown(j["warm"]),
            j["peak_gib"],
        ]
        for j in jobs
    ]
    header = ["Classes", "Training rows", "`fit`", "Scope's rows", "Sweeps", "`adapt`", "Peak, GiB"]
    results.show("time-growth", results.table(header, rows))


if __name__ == "__main__":
    results.command("speed", __doc__, measure, publish)
