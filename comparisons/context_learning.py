"""The paper's hypothesis: does a learner gain by identifying context and using it?

Run ``python -m comparisons.context_learning``.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from rich.progress import track
from scipy.stats import ttest_rel
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from comparisons import results
from comparisons.context_data import public_table, sites
from pp_scope.context import ContextClassifier
from pp_scope.context.learner import penalty_grid

NAME = "context_learning"
SEEDS = 6
SPECTRUM = [f"f{index}" for index in range(10)]
LEARNERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "logistic regression": (LogisticRegression(max_iter=2000), penalty_grid([0.01, 0.1, 1, 10])),
    "RBF SVM": (SVC(), {"C": [1, 10, 100], "gamma": [0.01, 0.03, 0.1, 0.3]}),
}


def choice(model: ContextClassifier) -> str:
    return model.strategy_ + f" ({' and '.join(model.context_)})" * bool(model.context_)


def record(task: str, unit: str, scores: list[tuple[float, float]], choices: list[str]) -> dict[str, Any]:
    without, using = (np.round(each, 5).tolist() for each in zip(*scores, strict=True))
    return {"task": task, "unit": unit, "without": without, "with": using, "choices": choices}


def synthetic(task: str, effect: str, count: int, new_sites: bool) -> dict[str, Any]:
    """600 rows to train on and 600 to test. The baseline sees every column too, as an ordinary feature."""
    scores, choices = [], []
    for seed in track(range(SEEDS), task):
        frame = sites(np.random.default_rng(seed), count, 1200 // count, effect)
        frame = frame if new_sites else frame.sample(frac=1, random_state=seed)
        X, y = frame.drop(columns="label"), frame["label"]
        without, using = (model.fit(X[:600], y[:600]) for model in (ContextClassifier(context=[]), ContextClassifier()))
        scores.append((without.score(X[600:], y[600:]), using.score(X[600:], y[600:])))
        choices.append(choice(using))
    return record(task, "data sets", scores, choices)


def vowels(task: str, learner: str, folds: list[np.ndarray], cv: int) -> dict[str, Any]:
    """Each of ``folds`` marks test rows. The baseline has the same grid, and may also skip scaling."""
    frame, (estimator, grid) = public_table("vowel_context"), LEARNERS[learner]
    scores, choices = [], []
    for held_out in track(folds, f"{task}, {learner}"):
        train, test, columns = frame[~held_out], frame[held_out], ["speaker", "sex", *SPECTRUM]
        settings = {f"learner__{name}": values for name, values in grid.items()}
        without = GridSearchCV(
            Pipeline([("scale", StandardScaler()), ("learner", estimator)]),
            settings | {"scale": [StandardScaler(), "passthrough"]},
            cv=GroupKFold(cv),
        ).fit(train[SPECTRUM].to_numpy(), train["class"].to_numpy(), groups=train["speaker"].to_numpy())
        using = ContextClassifier(estimator, grid, cv=cv)
        using.fit(train[columns], train["class"], groups=train[["speaker", "class"]])
        guesses = {
            "without": without.predict(test[SPECTRUM].to_numpy()),
            "with": using.predict(test[columns]),
        }
        right = pd.DataFrame(guesses, index=test.index).eq(test["class"], axis=0)
        scores += right.groupby(test["speaker"]).mean().itertuples(index=False)
        choices.append(choice(using))
    return record(f"{task}, {learner}", "speakers", scores, choices)


def measure() -> dict[str, Any]:
    frame = public_table("vowel_context")
    standard = [(frame["split"] == "test").to_numpy()]
    thirds = [pd.factorize(frame["speaker"])[0] % 3 == fold for fold in range(3)]
    tasks = [
        synthetic("Synthetic: each site adds an offset; new sites", "offset", 24, new_sites=True),
        synthetic("Synthetic: a measurement reverses; the same 4 sites", "reversal", 4, new_sites=False),
        synthetic("Synthetic: the site does nothing; new sites", "none", 24, new_sites=True),
    ]
    tasks += [vowels("Vowels, the standard split", learner, standard, cv=8) for learner in LEARNERS]
    tasks += [vowels("Vowels, three folds of speakers", learner, thirds, cv=5) for learner in LEARNERS]
    return {"tasks": tasks}


def publish(result: dict[str, Any]) -> None:
    rows = []
    for task in result["tasks"]:
        without, using = (100 * np.array(task[key]) for key in ("without", "with"))
        low, high = ttest_rel(using, without).confidence_interval() if (using != without).any() else (0, 0)
        gain = f"{(using - without).mean():+.1f} ({low:+.1f} to {high:+.1f})".replace("-", "−")
        chosen = ", ".join(name + f" ×{n}" * (n > 1) for name, n in Counter(task["choices"]).most_common())
        rows.append(
            [
                task["task"],
                f"{without.mean():.1f}",
                f"{using.mean():.1f}",
                gain,
                f"{len(using)} {task['unit']}",
                chosen,
            ]
        )
    header = ["Task", "No context, %", "With context, %", "Gain (95% interval)", "Paired over", "Chosen"]
    results.publish("measurements/vectors.md", "learning", results.table(header, rows))


if __name__ == "__main__":
    results.command(NAME, __doc__, measure, lambda: publish(results.load(NAME)))
