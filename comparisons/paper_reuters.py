"""The paper's Reuters protocol, from the original archive: Figs. 3 and 4, its tables, and why our gains differ."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from comparisons import paper_figures, results
from comparisons import paper_protocol as protocol
from comparisons.archives import read_reuters, single_topic
from comparisons.data import DATA
from comparisons.paper_protocol import MODELS, Fold

#: The paper's relative reductions in error against Flat, and their p-values.
PUBLISHED = {"Unseen": ("38.5%", 0.0000566), "Unseen-fc": ("48.5%", 0.0000192), "Context": ("56.3%", 0.00000749)}
#: Choices that the paper leaves open: each changes one from the main run. (C, Flat's options, the others' too.)
CHOICES: dict[str, tuple[float | None, dict[str, Any], dict[str, Any]]] = {
    "A tight prior on γ (C = 1)": (1.0, {}, {}),
    "Raw counts, not their logarithms": (None, {"frequency": "count"}, {}),
    "Raw counts, and no length normalisation": (None, {"frequency": "count", "norm": "none"}, {}),
    "Local if in 5 rows of the scope, not 2": (None, {}, {"min_scope_rows": 5}),
    "Local if in up to 8 training rows, not 2": (None, {}, {"max_train_rows": 8}),
}
STRENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_LISTED = 8


def choice(folds: list[Fold], title: str) -> dict[str, Any]:
    C, shared, local = CHOICES[title]
    models = {
        name: {"preset": MODELS[name], "C": C, "options": shared | ({} if name == "Flat" else local)}
        for name in ("Flat", "Unseen-fc", "Context")
    }
    return protocol.measure(folds, title, models)["error"]


def by_strength(folds: list[Fold]) -> dict[str, list[float]]:
    """Unseen-fc's mean error where each test scope is given the same ρ."""
    curves = {}
    for title, C in {"C chosen on the validation scope": None, "C = 1": 1.0}.items():
        errors = []
        for fold in folds:
            model, test = protocol.fit(fold, "unseen-fc", C=C, strength=1.0), fold.tests[0]
            scopes = (protocol.adapt(model.set_params(strength=strength), test) for strength in STRENGTHS)
            errors.append(
                [protocol.error(scope.classes[scope.posterior.proba.argmax(axis=1)], test) for scope in scopes]
            )
        curves[title] = np.mean(errors, axis=0).round(2).tolist()
    return curves


def strongest(fold: Fold) -> dict[str, dict[str, list[str]]]:
    """For each class, Context's largest meta-feature weights, and its largest weights of unseen words."""
    model = protocol.fit(fold, "context")
    recipe: Any = model.model_.recipe
    meta = recipe.means.table(model.classes_).droplevel("source")
    words = protocol.adapt(model, fold.tests[0]).features().query("training_rows == 0")
    return {
        label: {
            "meta_features": meta[label].nlargest(_LISTED).index.tolist(),
            "words": words[words["favours"] == label].nlargest(_LISTED, "weight")["feature"].tolist(),
        }
        for label in model.classes_
    }


def measure() -> dict[str, Any]:
    folds = protocol.reuters_folds(single_topic(read_reuters(DATA / "reuters21578.tar.gz")))
    models: dict[str, dict[str, Any]] = {name: {"preset": preset} for name, preset in MODELS.items()}
    models["Flat, global words only"] = {"preset": "paper-flat-global"}
    models["Context, with spelling"] = protocol.WITH_SPELLING
    models["`auto`, with no validation scope"] = {"preset": "auto", "validate": False}
    shown = [fold for fold in folds if fold.source == "5" and fold.pairing in ("crude / grain", "money-fx / trade")]
    return protocol.measure(folds, "Reuters", models) | {
        "folds": protocol.describe(folds),
        "choices": {title: choice(folds, title) for title in CHOICES},
        "by_strength": by_strength(folds),
        "strongest": {label: lists for fold in shown for label, lists in strongest(fold).items()},
    }


def publish() -> None:
    result = results.load("paper_reuters")
    errors, folds = result["error"], result["folds"]
    results.publish("paper.md", "reuters", protocol.summary(result, PUBLISHED))
    frame = pd.DataFrame(errors)[list(MODELS)]
    paper_figures.by_pairing("paper-fig3", frame, folds["pairing"])
    paper_figures.by_distance("paper-fig4", frame, [6 - int(source) for source in folds["source"]])
    paper_figures.by_strength("paper-strength", STRENGTHS, result["by_strength"])

    rows = [
        [title, np.mean(found["Flat"])]
        + [f"{np.mean(found[name]):.2f} ({protocol.reduction(found, name)})" for name in ("Unseen-fc", "Context")]
        for title, found in ({"The main run": errors} | result["choices"]).items()
    ]
    results.publish("paper.md", "choices", results.table(["Choice", "Flat", "Unseen-fc", "Context"], rows))
    rows = [[label, *map(", ".join, lists.values())] for label, lists in result["strongest"].items()]
    results.publish("paper.md", "strongest", results.table(["Class", "Meta-features", "Unseen words"], rows))


if __name__ == "__main__":
    results.command("paper_reuters", __doc__, measure, publish)
