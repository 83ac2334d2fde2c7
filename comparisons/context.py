"""How well contexts are identified, and whether a learner gains by using them. It needs the ``boruta`` package."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from rich.progress import track
from scipy.stats import binomtest, chi2, ttest_rel
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from comparisons import results
from comparisons.context_data import messages, noise, parity, public_table, sites, table_2_draws
from pp_scope.context import ContextAnalysis, ContextClassifier, identify, rank_scopes

SEEDS = 6
SPECTRUM = [f"f{index}" for index in range(10)]
LEARNERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "logistic regression": (LogisticRegression(max_iter=2000), {"C": [0.01, 0.1, 1, 10]}),
    "RBF SVM": (SVC(), {"C": [1, 10, 100], "gamma": [0.01, 0.03, 0.1, 0.3]}),
}
Trial = Callable[[np.random.Generator], bool]


def relevant(analysis: ContextAnalysis) -> set[str]:
    named = [*analysis.with_role("primary"), *analysis.with_role("contextual")]
    return {*named, *(shift.context for shift in analysis.shifts)}


def false_alarm(rng: np.random.Generator, rows: int, values: list[int], classes: int, **options: Any) -> bool:
    return bool(relevant(identify(noise(rng, rows, values, classes), "label", **options)))


def recovers_table_2(rng: np.random.Generator) -> bool:
    analysis = identify(table_2_draws(rng, 5000), "Y")
    roles = [feature.role for feature in analysis.features.values()]
    strong = [(each.feature, each.context) for each in analysis.sensitive if each.strong]
    return roles == ["primary", "contextual", "irrelevant"] and strong == [("X1", "X2")]


def finds_speaker(rng: np.random.Generator, placebo: bool, grouped: bool) -> bool:
    """A placebo deals each vowel's blocks of six frames out to the speakers at random."""
    frame = public_table("vowel_context").drop(columns=["split", "sex"])
    if placebo:
        speakers = frame["speaker"].unique()
        for _, rows in frame.groupby("class"):
            frame.loc[rows.index, "speaker"] = rows["speaker"].map(
                dict(zip(speakers, rng.permutation(speakers), strict=True))
            )
    group = ["speaker", "class"] if grouped else None
    return "speaker" in relevant(identify(frame, "class", group=group, budget=2000, seed=int(rng.integers(2**31))))


def lists_words(rng: np.random.Generator, classes: int, planted: bool) -> bool:
    ranking = rank_scopes(messages(rng, 1500, classes, reversed_word=planted))
    listed = [(each.column, word.word) for each in ranking.candidates for word in each.words]
    return listed == [("site", "jaguar")] if planted else bool(listed)


TRIALS: list[tuple[str, str, int, Trial]] = [
    (
        "Noise: 5,000 rows, 3 binary columns",
        "anything reported",
        400,
        partial(false_alarm, rows=5000, values=[2] * 3, classes=2),
    ),
    (
        "Noise: 60 rows, 4 columns of 2 to 8 values, 3 classes",
        "anything reported",
        300,
        partial(false_alarm, rows=60, values=[2, 3, 5, 8], classes=3),
    ),
    (
        "Noise: 500 rows, 2 numeric and 2 discrete columns",
        "anything reported",
        200,
        partial(false_alarm, rows=500, values=[0, 0, 2, 4], classes=2),
    ),
    (
        "Noise: 1,000 rows, 20 binary columns, heuristic (budget 1,000)",
        "anything reported",
        100,
        partial(false_alarm, rows=1000, values=[2] * 20, classes=2, budget=1000),
    ),
    ("5,000 draws from the paper's Table 2", "all roles and the strong pair right", 200, recovers_table_2),
    (
        "Vowels, placebo speakers, no group",
        "speaker reported",
        10,
        partial(finds_speaker, placebo=True, grouped=False),
    ),
    (
        "Vowels, placebo speakers, grouped",
        "speaker reported",
        40,
        partial(finds_speaker, placebo=True, grouped=True),
    ),
    (
        "Vowels, real speakers, grouped",
        "speaker reported",
        10,
        partial(finds_speaker, placebo=False, grouped=True),
    ),
    (
        "1,500 texts, class mix shifts, 4 classes",
        "any word listed",
        100,
        partial(lists_words, classes=4, planted=False),
    ),
    (
        "1,500 texts, class mix shifts, one word reverses",
        "that word alone listed",
        50,
        partial(lists_words, classes=2, planted=True),
    ),
]


def by_mutual_information(frame: pd.DataFrame) -> set[str]:
    """2n times the mutual information is the G statistic; the level is shared among the columns."""
    X, y = frame.drop(columns="label"), frame["label"]
    limits = chi2.isf(0.05 / X.shape[1], (X.nunique() - 1) * (y.nunique() - 1))
    return {n for n, limit in zip(X, limits, strict=True) if 2 * len(y) * mutual_info_score(X[n], y) > limit}


def by_boruta(frame: pd.DataFrame) -> set[str]:
    from boruta import BorutaPy

    X = frame.drop(columns="label")
    selector = BorutaPy(RandomForestClassifier(max_depth=7), n_estimators=100, max_iter=30, random_state=0)
    return set(X.columns[selector.fit(X.to_numpy(), frame["label"].to_numpy()).support_])


METHODS: dict[str, Callable[[pd.DataFrame], set[str]]] = {
    "pp_scope": lambda frame: relevant(identify(frame, "label")),
    "Mutual information": by_mutual_information,
    "Boruta": by_boruta,
}


def beside_peers() -> list[dict[str, Any]]:
    rng = np.random.default_rng(0)
    monks, corral = (public_table(name).rename(columns={"class": "label"}) for name in ("monks1_sample", "corral"))
    problems = {
        "MONK's 1, 124 rows": (monks, {"a1", "a2", "a5"}),
        "CorrAL, 160 rows": (corral, {"A0", "A1", "B0", "B1", "Correlated"}),
        "XOR in 50 columns, 2,000 rows": parity(rng, 2000, 50),
        "Parity of 3 in 50 columns, 2,000 rows": parity(rng, 2000, 50, 3),
        "XOR in 50 columns, 100,000 rows": parity(rng, 100_000, 50),
    }
    rows = []
    for problem, (frame, truth) in track(problems.items(), "Peers"):
        row: dict[str, Any] = {"problem": problem, "relevant": len(truth)}
        for name, method in METHODS.items():
            if name != "Boruta" or len(frame) <= 2000:
                start, found = time.process_time(), method(frame)
                seconds = round(time.process_time() - start, 1)
                row[name] = {"right": len(found & truth), "wrong": len(found - truth), "seconds": seconds}
        rows.append(row)
    return rows


def identifying() -> dict[str, Any]:
    rates = []
    for index, (data, event, runs, trial) in enumerate(TRIALS):
        hits = sum(trial(np.random.default_rng([index, run])) for run in track(range(runs), data))
        rates.append({"data": data, "event": event, "runs": runs, "hits": hits})
    return {"rates": rates, "peers": beside_peers()}


def publish_identifying(result: dict[str, Any]) -> None:
    rows = []
    for rate in result["rates"]:
        low, high = binomtest(rate["hits"], rate["runs"]).proportion_ci()
        share = f"{rate['hits'] / rate['runs']:.1%} ({low:.1%} to {high:.1%})"
        rows.append([rate["data"], rate["event"], f"{rate['hits']} of {rate['runs']}", share])
    results.show("turney-rates", results.table(["Data", "Event", "Runs", "Rate (95% interval)"], rows))

    def cell(row: dict[str, Any], name: str) -> str:
        if name not in row:
            return "not run"
        return f"{row[name]['right']} of {row['relevant']}, {row[name]['wrong']} false, {row[name]['seconds']} s"

    rows = [[row["problem"], *(cell(row, name) for name in METHODS)] for row in result["peers"]]
    machine = f"\n\nTimes are CPU seconds in one thread, on a machine with {result['environment']['machine']}."
    results.show("turney-peers", results.table(["Problem", *METHODS], rows) + machine)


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


def learning() -> dict[str, Any]:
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


def publish() -> None:
    publish_identifying(result := results.load("context"))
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
    results.show("turney-learning", results.table(header, rows))


if __name__ == "__main__":
    results.command("context", __doc__, lambda: identifying() | learning(), publish)
