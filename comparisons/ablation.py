"""What each ingredient of the default is worth: the suites, with one taken away at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import FIELD_SUITES, LOPSIDED_SUITES, MAIN_SUITES, Task, field_tasks, tasks
from comparisons.runs import geometric_mean, score, tracked
from pp_scope.features.schema import as_inputs
from pp_scope.learning.default.experience import Approach
from pp_scope.learning.fitting import expanded, with_flat
from pp_scope.learning.flat.fitting import fit_flat
from pp_scope.learning.flat.views import SPELLING
from pp_scope.learning.recipe import Training
from pp_scope.learning.rules import Rules
from pp_scope.learning.model import Model
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.parameters import Parameters

WHOLE = "The default"
RULES = {
    "No coupling": Rules(base_gain=0.0, rows_per_gain=np.inf),
    "Strength does not grow with novelty": Rules(rows_per_gain=np.inf),
    "Strength ignores agreement": Rules(full_agreement=0.0),
    "Timid logits not sharpened": Rules(least_confidence=0.0),
    "No relevance in local values": Rules(relevance_power=0.0),
    "No offset toward the scope's own mix": Rules(own_mix=0.0),
    "No offset against the bias": Rules(debias=0.0),
    "No halving where a cluster tips": Rules(most_halvings=0),
}
#: Every so many tasks of the suites of one training scope are used.
STEP = 4
#: Three of these share their corpus, and so their name, with a field suite.
ONE_SCOPE = {suite: f"{suite}, one scope" for suite in MAIN_SUITES}


def variants(task: Task, by_scope: bool) -> Iterator[tuple[str, Any]]:
    """Each variant's probabilities. All but one share the flat model, which is what takes time."""
    inputs, parameters = as_inputs(task.train["text"]), Parameters()
    schema, (classes, labels) = parameters.schema(inputs), np.unique(task.train["label"], return_inverse=True)
    scopes = pd.factorize(task.train["scope"])[0] if by_scope else None
    recipe, training = expanded(
        Training(parameters.settings(schema), schema.read(inputs), labels, len(classes), scopes)
    )
    flat = fit_flat(training)
    whole = with_flat(recipe, training, flat)
    rows = Adapter(model=Model(classes, schema, whole)).read(task.scope["text"])

    def adapt(variant: Any, read: Any = rows) -> Any:
        return Adapter(model=Model(classes, schema, variant)).adapt(read)

    scope = adapt(whole)
    yield WHOLE, scope.proba
    yield "No adapting", scope.flat_proba
    unspelled = with_flat(recipe, training, fit_flat(training, lambda view: view.name != SPELLING))
    yield "No spelling", adapt(unspelled, replace(rows, terms=None)).proba
    yield (
        "No held-out scopes",
        adapt(replace(whole, experience=replace(whole.experience, approach=Approach(), sharpness=1.0))).proba,
    )
    for name, rules in RULES.items():
        yield name, adapt(with_flat(replace(recipe, rules=rules), training, flat)).proba


def measure() -> dict[str, Any]:
    every = {suite: field_tasks(suite) for suite in FIELD_SUITES}
    every |= {name: tasks(suite)[::STEP] for suite, name in ONE_SCOPE.items()}
    every |= {suite: tasks(suite)[::STEP] for suite in LOPSIDED_SUITES}
    found: dict[str, dict[str, list[float]]] = {}
    for suite, its_tasks in every.items():
        for task in tracked(suite, its_tasks):
            for name, proba in variants(task, suite in FIELD_SUITES):
                error = score(proba, np.unique(task.train["label"]), task.scope["label"])["error"]
                found.setdefault(name, {}).setdefault(suite, []).append(error)
    return {"variants": found}


def publish() -> None:
    found = results.load("ablation")["variants"]

    def cells(errors: dict[str, list[float]]) -> Iterator[object]:
        for suites in (FIELD_SUITES, ONE_SCOPE.values(), LOPSIDED_SUITES):
            yield f"{geometric_mean(np.mean(errors[s]) / np.mean(found[WHOLE][s]) for s in suites):.3f}"
        rises = {suite: np.mean(errors[suite]) - np.mean(found[WHOLE][suite]) for suite in FIELD_SUITES}
        worst = max(rises, key=rises.__getitem__)
        yield f"{worst}, +{rises[worst]:.1f}" if rises[worst] > 0 else ""

    header = [
        "Variant",
        "Field suite",
        "One training scope",
        "Lopsided suites",
        "Largest rise on the field suite, points",
    ]
    rows = [[name, *cells(errors)] for name, errors in found.items()]
    results.publish("measurements/field.md", "ablation", results.table(header, rows))


if __name__ == "__main__":
    results.command("ablation", __doc__, measure, publish)
