"""The experiments of Taskar, Wong and Koller (2003), section 5, from the original archives: its Figs. 3 to 5."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp
from sklearn.exceptions import ConvergenceWarning

from comparisons import results
from comparisons.archives import read_reuters, read_webkb, single_topic
from comparisons.data import DATA, SCHOOLS, segments
from comparisons.results import BLUE, GREY, LIGHT_BLUE, ORANGE, figure
from comparisons.runs import tracked
from pp_scope import Scope, ScopeClassifier, ScopeWarning
from pp_scope.io.documents import parse_page

#: The paper's names for its models, and their presets.
MODELS = {"Flat": "paper-flat", "Unseen": "unseen", "Unseen-fc": "unseen-fc", "Context": "context"}

WITH_SPELLING = {"preset": "context", "options": {"meta_features": ["context", "capitalisation", "shape", "affixes"]}}

#: The paper's relative reductions in error against Flat, and their p-values.
REUTERS_PUBLISHED = {
    "Unseen": ("38.5%", 0.0000566),
    "Unseen-fc": ("48.5%", 0.0000192),
    "Context": ("56.3%", 0.00000749),
}
#: Choices that the paper leaves open: each changes one from the main run. (C, Flat's options, the others' too.)
CHOICES: dict[str, tuple[float | None, dict[str, Any], dict[str, Any]]] = {
    "A tight prior on γ (C = 1)": (1.0, {}, {}),
    "Raw counts, not their logarithms": (None, {"frequency": "count"}, {}),
    "Raw counts, and no length normalisation": (None, {"frequency": "count", "norm": "none"}, {}),
    "Local if in 5 rows of the scope, not 2": (None, {}, {"min_scope_rows": 5}),
    "Local if in up to 8 training rows, not 2": (None, {}, {"max_train_rows": 8}),
}
WEBKB_PUBLISHED = {"Context": ("5.5%", 0.0368)}
FORMATTING = {
    "Unseen-fc, formatting and words local": {"preset": "unseen-fc", "options": {"html": True}},
    "Unseen-fc, formatting alone local": {"preset": "unseen-fc", "options": {"html": True}, "local_columns": ["html"]},
}
_COLOURS = dict(zip(MODELS, (GREY, LIGHT_BLUE, BLUE, ORANGE), strict=True))
_EVERY_MODEL: dict[str, dict[str, Any]] = {name: {"preset": preset} for name, preset in MODELS.items()} | {
    "Context, with spelling": WITH_SPELLING,
    "`auto`, with no validation scope": {"preset": "auto", "validate": False},
}

#: Each model's error in percent on each test scope.
Errors = Mapping[str, Sequence[float]]


class Fold(NamedTuple):
    """One trained model, and the scopes that it is tested on. Each frame has ``text`` and ``label``."""

    pairing: str
    source: str
    train: pd.DataFrame
    validation: pd.DataFrame
    tests: tuple[pd.DataFrame, ...]


def reuters_folds(stories: pd.DataFrame) -> list[Fold]:
    """Nine segments in order of date: each of 1–5 trains, 6 validates, and 7–9 together are the test scope."""
    folds = []
    for pairing, rows in _pairings(stories):
        parts = segments(rows)
        folds += [Fold(pairing, str(i + 1), parts[i], parts[5], (pd.concat(parts[6:]),)) for i in range(5)]
    return folds


def webkb_folds(pages: pd.DataFrame) -> list[Fold]:
    """Each school trains, the next validates, and the other two are a test scope each."""
    folds = []
    for pairing, rows in _pairings(pages):
        for i, school in enumerate(SCHOOLS):
            train, validation, *tests = (rows[rows["scope"] == name] for name in np.roll(SCHOOLS, -i))
            folds.append(Fold(pairing, school, train, validation, tuple(tests)))
    return folds


def _pairings(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for pair in combinations(sorted(rows["label"].unique()), 2):
        yield " / ".join(pair), rows[rows["label"].isin(pair)]


def fit(fold: Fold, preset: str, validate: bool = True, **settings: Any) -> ScopeClassifier:
    validation = (fold.validation["text"], fold.validation["label"]) if validate else None
    return ScopeClassifier(preset, **settings).fit(fold.train["text"], fold.train["label"], None, validation)


def adapt(model: ScopeClassifier, test: pd.DataFrame) -> Scope:
    """Quietly: `run` counts the runs that do not converge, and these strengths are past EP's trusted range."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScopeWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.adapt(test["text"])


def error(labels: Any, test: pd.DataFrame) -> float:
    return round(100 * float(np.mean(labels != test["label"])), 3)


def run(folds: Sequence[Fold], title: str, models: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Run each model, given as the arguments of `fit`, on every fold.

    ``one_label`` counts the test scopes in which a model gave every row the same label.
    """
    found: dict[str, Any] = {"error": {name: [] for name in models}}
    found |= {key: dict.fromkeys(models, 0) for key in ("not_converged", "one_label")}
    for fold in tracked(title, folds):
        for name, arguments in models.items():
            model = fit(fold, **arguments)
            for test in fold.tests:
                scope = adapt(model, test)
                found["error"][name].append(error(scope.labels, test))
                found["not_converged"][name] += not scope.converged
                found["one_label"][name] += len(set(scope.labels)) == 1
    return found


def describe(folds: Sequence[Fold]) -> dict[str, list[str]]:
    """The pairing and the training rows behind each entry of a list of errors."""
    return {key: [getattr(fold, key) for fold in folds for _ in fold.tests] for key in ("pairing", "source")}


def reduction(errors: Errors, name: str, baseline: str = "Flat") -> str:
    """The relative reduction in mean error, as the paper reports it."""
    return f"{1 - np.mean(errors[name]) / np.mean(errors[baseline]):.1%}".replace("-", "−")


def p_value(errors: Errors, name: str, baseline: str = "Flat", groups: Sequence[str] | None = None) -> float:
    """The two-sided paired t-test over test scopes or, given ``groups``, over each group's mean."""
    gaps = pd.Series(np.subtract(errors[name], errors[baseline]))
    return float(ttest_1samp(gaps if groups is None else gaps.groupby(list(groups)).mean(), 0).pvalue)


def wins(errors: Errors, name: str, baseline: str = "Flat") -> str:
    gaps = np.subtract(errors[name], errors[baseline])
    return f"{(gaps < 0).sum()} : {(gaps > 0).sum()}"


def as_p(p: float) -> str:
    return np.format_float_positional(p, precision=2, fractional=False, trim="-")


def summary(result: Mapping[str, Any], published: Mapping[str, tuple[str, float]]) -> str:
    """Each model against Flat, beside the paper's reduction and p-value."""
    errors, pairings = result["error"], result["folds"]["pairing"]
    rows = [["Flat", np.mean(errors["Flat"]), *[""] * 6]]
    for name in list(errors)[1:]:
        tests = [as_p(p_value(errors, name, groups=groups)) for groups in (None, pairings)]
        paper = [published[name][0], as_p(published[name][1])] if name in published else ["", ""]
        rows.append([name, np.mean(errors[name]), reduction(errors, name), wins(errors, name), *tests, *paper])
    header = [
        "Model",
        "Error, %",
        "Reduction",
        "Better : worse",
        "p",
        "p over pairings",
        "Paper's reduction",
        "Paper's p",
    ]
    failed, collapsed = (sum(result[key].values()) for key in ("not_converged", "one_label"))
    note = f"Of all these runs, {failed} did not converge, and {collapsed} gave a whole test scope one label."
    return f"{results.table(header, rows)}\n\n{note}"


def choice(folds: list[Fold], title: str) -> dict[str, Any]:
    C, shared, local = CHOICES[title]
    models = {
        name: {"preset": MODELS[name], "C": C, "options": shared | ({} if name == "Flat" else local)}
        for name in ("Flat", "Unseen-fc", "Context")
    }
    return run(folds, title, models)["error"]


def measure() -> dict[str, Any]:
    folds = reuters_folds(single_topic(read_reuters(DATA / "reuters21578.tar.gz")))
    reuters = run(folds, "Reuters", _EVERY_MODEL | {"Flat, global words only": {"preset": "paper-flat-global"}})
    reuters |= {"folds": describe(folds), "choices": {title: choice(folds, title) for title in CHOICES}}
    pages = read_webkb(DATA / "webkb.tar.gz")
    folds = webkb_folds(pages.assign(text=[parse_page(page).text for page in pages["html"]]))
    words = run(folds, "WebKB", _EVERY_MODEL)
    markup = run(webkb_folds(pages.assign(text=pages["html"])), "Formatting", FORMATTING)
    return {"reuters": reuters, "webkb": {key: words[key] | markup[key] for key in words} | {"folds": describe(folds)}}


def by_pairing(name: str, errors: pd.DataFrame, pairings: Sequence[str]) -> None:
    """Figs. 3 and 5: a bar for each model, by pairing and on average."""
    means = errors.groupby(list(pairings)).mean()
    means.loc["average"] = errors.mean()
    width = 0.8 / len(means.columns)
    with figure(name) as axes:
        for place, model in enumerate(means):
            left = np.arange(len(means)) - 0.4 + place * width
            axes.bar(left, means[model], width, align="edge", label=model, color=_COLOURS[model])
        axes.set_xticks(range(len(means)), [pairing.replace(" / ", "\n") for pairing in means.index])


def by_distance(name: str, errors: pd.DataFrame, distances: Sequence[int]) -> None:
    """Fig. 4: a line for each model."""
    means = errors.groupby(list(distances)).mean()
    with figure(name, "Temporal distance from the test scope (1 is segment 5, the nearest)") as axes:
        for model in means:
            axes.plot(means[model], "o-", label=model, color=_COLOURS[model])
        axes.set_xticks(means.index)
        axes.set_ylim(top=1.1 * means.to_numpy().max())


def publish() -> None:
    reuters, webkb = map(results.load("paper").__getitem__, ("reuters", "webkb"))
    results.show("paper-reuters", summary(reuters, REUTERS_PUBLISHED))
    results.show("paper-webkb", summary(webkb, WEBKB_PUBLISHED))
    frame = pd.DataFrame(reuters["error"])[list(MODELS)]
    by_pairing("paper-fig3", frame, reuters["folds"]["pairing"])
    by_distance("paper-fig4", frame, [6 - int(source) for source in reuters["folds"]["source"]])
    by_pairing("paper-fig5", pd.DataFrame(webkb["error"])[["Flat", "Context"]], webkb["folds"]["pairing"])
    rows = [
        [title, np.mean(found["Flat"])]
        + [f"{np.mean(found[name]):.2f} ({reduction(found, name)})" for name in ("Unseen-fc", "Context")]
        for title, found in ({"The main run": reuters["error"]} | reuters["choices"]).items()
    ]
    results.show("paper-choices", results.table(["Choice", "Flat", "Unseen-fc", "Context"], rows))


if __name__ == "__main__":
    results.command("paper", __doc__, measure, publish)
