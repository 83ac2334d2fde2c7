"""The default on seven public sets of measurements: its error in each situation, health, audit and speed."""

from __future__ import annotations

import resource
import sys
import time
import warnings
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from comparisons import results
from comparisons.measured import SET_ASIDE, SUITES, Task, tasks
from comparisons.measurement_peers import best
from comparisons.runs import geometric_mean, score
from pp_scope import Scope, ScopeClassifier

PAGE = "measurements/vectors.md"
SITUATIONS = {
    "whole": "As they are",
    "lopsided": "Lopsided",
    "few": "First 50 rows",
    "one": "One training scope",
    "noise": "500 columns of noise",
    "gaps": "A tenth of the cells empty",
    "trees": "Extra trees' scores, no training rows",
}


def figures(scope: Scope, truth: Any) -> dict[str, float]:
    flat, adapted = (score(proba, scope.classes, truth) for proba in (scope.flat_proba, scope.proba))
    health = scope.health()
    low, high = health["error_interval"]
    return {
        "flat": round(flat["error"], 2),
        "adapted": round(adapted["error"], 2),
        "flat_loss": flat["log_loss"],
        "loss": adapted["log_loss"],
        "expected": round(100 * health["expected_error"], 2),
        "covered": bool(low <= adapted["error"] / 100 <= high),
    }


def fitted(task: Task) -> ScopeClassifier:
    return ScopeClassifier().fit(task.X, task.y, scopes=task.scopes)


def situations(task: Task, alone: Task) -> dict[str, dict[str, Any]]:
    model, rng = fitted(task), np.random.default_rng(0)
    noisy = task._replace(
        **{key: np.hstack([X, rng.normal(size=(len(X), 500))]) for key, X in (("X", task.X), ("new", task.new))}
    )
    gapped = task._replace(
        **{key: np.where(rng.random(X.shape) < 0.1, np.nan, X) for key, X in (("X", task.X), ("new", task.new))}
    )
    runs = {
        "lopsided": (model, task.lopsided()),
        "few": (model, task.take(slice(50))),
        "one": (fitted(alone), alone),
        "noise": (fitted(noisy), noisy),
        "gaps": (fitted(gapped), gapped),
    }
    found = {name: figures(own.adapt(each.new), each.truth) for name, (own, each) in runs.items()}
    trees = ExtraTreesClassifier(random_state=0).fit(task.X, task.y)
    found["trees"] = figures(ScopeClassifier(base=trees).adapt(task.new), task.truth)
    return {"whole": figures(model.adapt(task.new), task.truth), **found}


def measure_errors() -> dict[str, Any]:
    """Suite → situation → figure → a list over the tasks."""
    found = {}
    for suite in SUITES:
        each = list(map(situations, tasks(suite), tasks(suite, training_scopes=1)))
        found[suite] = {name: pd.DataFrame([task[name] for task in each]).to_dict("list") for name in SITUATIONS}
        print(suite, {name: np.mean(runs["adapted"]).round(1) for name, runs in found[suite].items()}, file=sys.stderr)
    return found


def with_a_class_cut(task: Task) -> dict[str, float]:
    """The scope's second largest class is cut from training."""
    cut = pd.Series(task.truth).value_counts().index[1]
    kept, is_new = task.y != cut, task.truth == cut
    scope = ScopeClassifier().fit(task.X[kept], task.y[kept], scopes=task.scopes[kept]).adapt(task.new)
    return {
        "doubt": roc_auc_score(is_new, -scope.flat_proba.max(axis=1)),
        "unfamiliar": roc_auc_score(is_new, scope.unfamiliar),
        "groups": len(scope.new_groups()) > 0,
    }


def measure_cut() -> dict[str, float]:
    """Means over the tasks of more than two classes."""
    several = [task for suite in SUITES for task in tasks(suite) if len(set(task.y)) > 2]
    return pd.DataFrame(map(with_a_class_cut, several)).mean().round(3).to_dict() | {"tasks": len(several)}


def measure_audits() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for suite in SUITES:
        audits = [fitted(task).adapt(task.new).audit() for task in tasks(suite)]
        found[suite] = {
            "verdict": [str(audit.verdict) for audit in audits],
            "gap": [round(audit.max_gap, 3) for audit in audits],
            "differing": [round(100 * a.evidence.labels_differing / a.case.network.n_rows, 2) for a in audits],
        }
        print(suite, found[suite], file=sys.stderr)
    return found


def measure_speed() -> dict[str, float]:
    """Processor seconds, on synthetic rows: 512 columns and ten classes, which overlap."""
    rng = np.random.default_rng(0)
    centres = 0.15 * rng.normal(size=(10, 512))

    def scope(rows: int) -> tuple[Any, Any]:
        labels, values = rng.integers(10, size=rows), rng.standard_normal((rows, 512))
        moved = centres + 0.3 * rng.normal(size=512) + 0.05 * rng.normal(size=centres.shape)
        for start in range(0, rows, 10_000):
            values[start : start + 10_000] += moved[labels[start : start + 10_000]]
        return values, labels

    def seconds(function: Any, *arguments: Any) -> float:
        function(*arguments)
        start = time.process_time()
        function(*arguments)
        return round(time.process_time() - start, 2)

    X, y = map(np.concatenate, zip(*(scope(5000) for _ in range(4)), strict=True))
    new, model, plain = scope(20_000)[0], ScopeClassifier(), make_pipeline(StandardScaler(), LogisticRegression())
    return {
        "scikit-learn": seconds(lambda: plain.fit(X, y).predict(new)),
        "fit": seconds(model.fit, X, y, np.repeat(range(4), 5000)),
        "predict": seconds(model.predict, new),
        "large": seconds(model.predict, scope(200_000)[0]),
        "memory": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 1),
    }


def measure() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        return {"speed": measure_speed(), "errors": measure_errors(), "cut": measure_cut(), "audits": measure_audits()}


def publish() -> None:
    stored, peers = results.load("measurements"), results.load("measurement_peers")["errors"]
    errors, speed = stored["errors"], stored["speed"]

    def mean(suite: str, figure: str, situation: str = "whole") -> float:
        return float(np.mean(errors[suite][situation][figure]))

    def name(suite: str) -> str:
        return suite + " †" * (suite in SET_ASIDE)

    rows: list[list[Any]] = []
    for suite in SUITES:
        rival = min(peers, key=lambda peer: peers[peer][best(peers[peer])][suite])
        runs, verdicts = errors[suite]["whole"], Counter(stored["audits"][suite]["verdict"])
        rows.append(
            [
                name(suite),
                f"{mean(suite, 'flat'):.1f} → {mean(suite, 'adapted'):.1f}",
                f"{peers[rival][best(peers[rival])][suite]:.1f}, {rival.replace('_', ' ')}",
                f"{int((np.subtract(runs['adapted'], runs['flat']) > 2).sum())} of {len(runs['flat'])}",
                f"{mean(suite, 'flat_loss'):.2f} → {mean(suite, 'loss'):.2f}",
                f"{np.abs(np.subtract(runs['expected'], runs['adapted'])).mean():.1f}; {sum(runs['covered'])} inside",
                ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items())),
            ]
        )
    header = ["Suite", "Error, %", "Best other method", "Tasks harmed", "Log loss", "Miss of health", "Audit"]
    results.publish(PAGE, "suites", results.table(header, rows))

    rows = [
        [
            name(suite),
            *(f"{mean(suite, 'flat', s):.1f} → {mean(suite, 'adapted', s):.1f}" for s in list(SITUATIONS)[1:]),
        ]
        for suite in SUITES
    ]
    results.publish(PAGE, "situations", results.table(["Error, %", *list(SITUATIONS.values())[1:]], rows))
    groups = {"All seven": SUITES, "Without emg": [s for s in SUITES if s != "emg"], "The two set aside": SET_ASIDE}
    rows = [
        [
            title,
            *(geometric_mean(mean(s, "adapted", each) / mean(s, "flat", each) for s in suites) for each in SITUATIONS),
        ]
        for title, suites in groups.items()
    ]
    results.publish(PAGE, "ratios", results.table(["Adapted ÷ flat", *SITUATIONS.values()], rows))
    results.publish(
        PAGE,
        "cut",
        "With the scope's second largest class cut from training, in {tasks} tasks, `unfamiliar` finds its rows with "
        "an AUC of {unfamiliar:.2f}, and the flat model's doubt with {doubt:.2f}. "
        "`new_groups` shows a group in {groups:.0%}.".format(**stored["cut"]),
    )
    rows = [
        ["`StandardScaler` and `LogisticRegression`: fit on 20,000 rows, and predict 20,000", speed["scikit-learn"]],
        ["`fit` on the same rows, as four scopes", speed["fit"]],
        ["`predict` 20,000 rows", speed["predict"]],
        [f"`predict` 200,000 rows; the process peaks at {speed['memory']} GiB, with the data", speed["large"]],
    ]
    results.publish(PAGE, "speed", results.table(["Synthetic, 512 columns, 10 classes", "Processor seconds"], rows))


if __name__ == "__main__":
    results.command("measurements", __doc__, measure, publish)
