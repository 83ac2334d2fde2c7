"""Other ways to use unlabelled rows, on the benchmark suites.

    python -m comparisons.peers [--tune] [--publish-only]

Only the peers are run here. The table's other columns come from ``comparisons.suite``.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import numpy as np
import sklearn
from sklearn.decomposition import TruncatedSVD
from sklearn.model_selection import ParameterGrid
from sklearn.preprocessing import normalize

from comparisons import results
from comparisons.data import MAIN_SUITES, SUITES, Task, tasks
from pp_scope.cli.common import progress
from pp_scope.evaluation import peers
from pp_scope.evaluation.methods import Trial
from pp_scope.features.inputs import as_inputs
from pp_scope.network import Floats

TUNING_TASKS, TUNING_ROWS = 4, 500
SKADA_METHODS: dict[str, dict[str, Any]] = {
    "CORAL": {},
    "SubspaceAlignment": {"n_components": 20, "random_state": 0},
    "DiscriminatorReweight": {},
    "OTMapping": {},
}


def skada_method(data: peers.Joint, method: str, dimensions: int) -> Floats:
    """skada needs dense rows, so it gets the leading singular vectors of training and scope together."""
    shared = data.rows[:, data.rows.getnnz(axis=0) > 1]
    rows = normalize(TruncatedSVD(dimensions, n_iter=3, random_state=0).fit_transform(shared))
    n_train, domains = len(data.labels), np.where(data.partial_labels < 0, -2, 1)
    with sklearn.config_context(enable_metadata_routing=True):  # importing skada turns this on for good
        import skada

        base = peers.logistic(10).set_fit_request(sample_weight=True)
        model = getattr(skada, method)(base, **SKADA_METHODS[method])
        model.fit(rows, data.partial_labels, sample_domain=domains)
        return np.asarray(model.predict_proba(rows[n_train:], sample_domain=domains[n_train:]))


PEERS: dict[str, tuple[Callable[..., Floats], dict[str, list[Any]]]] = {
    "tsvm": (peers.transductive_svm, {"C": [0.1, 0.3, 1.0, 10.0]}),
    "label-spreading": (peers.label_spreading, {"neighbours": [10, 30, 100], "alpha": [0.2, 0.5, 0.9]}),
    "em-naive-bayes": (
        peers.em_naive_bayes,
        {"smoothing": [0.003, 0.01, 0.03, 0.1], "scope_weight": [0.1, 0.3, 1.0]},
    ),
    "prior-correction": (peers.prior_correction, {"C": [100.0, 1e3, 1e4, 1e5]}),
    "skada": (skada_method, {"method": list(SKADA_METHODS), "dimensions": [20, 50, 100]}),
}


def errors(task: Task, methods: list[Callable[[peers.Joint], Floats]]) -> list[float]:
    """Each method's error in percent."""
    classes, labels = np.unique(task.train["label"], return_inverse=True)
    data = Trial(as_inputs(task.train["text"]), labels, as_inputs(task.scope["text"]), len(classes)).joint
    with warnings.catch_warnings(action="ignore"):
        predictions = [classes[method(data).argmax(axis=1)] for method in methods]
    return [100 * float(np.mean(predicted != task.scope["label"])) for predicted in predictions]


def tune() -> dict[str, Any]:
    """Each peer's settings, best first, judged with hindsight on a sample of the main suites' own tasks."""
    sample = []
    for every in map(tasks, MAIN_SUITES):
        for name, *sides in (every[i] for i in np.linspace(0, len(every) - 1, TUNING_TASKS, dtype=int)):
            sample.append(Task(name, *(s.sample(min(len(s), TUNING_ROWS), random_state=0) for s in sides)))
    tried = [(name, settings) for name, (_, grid) in PEERS.items() for settings in ParameterGrid(grid)]
    found = []
    with progress("Tuning", len(sample)) as advance:
        for task in sample:
            found.append(errors(task, [partial(PEERS[name][0], **settings) for name, settings in tried]))
            advance()
    ranked: dict[str, Any] = {name: [] for name in PEERS}
    for error, (name, settings) in sorted(
        zip(np.mean(found, axis=0), tried, strict=True), key=lambda x: x[0]
    ):
        ranked[name].append({"settings": settings, "error": round(error, 2)})
    return ranked


def best_settings() -> dict[str, dict[str, Any]]:
    tuning = results.load("peers-tuning")
    return {name: tuning[name][0]["settings"] for name in PEERS}


def run() -> dict[str, Any]:
    methods: list[Any] = [partial(PEERS[name][0], **settings) for name, settings in best_settings().items()]
    suites = {}
    for suite in SUITES:
        found, every = [], tasks(suite)
        with progress(suite, len(every)) as advance:
            for task in every:
                found.append(errors(task, methods))
                advance()
        suites[suite] = dict(zip(PEERS, np.mean(found, axis=0).round(3).tolist(), strict=True))
        click.echo(f"{suite}: {suites[suite]}", err=True)
    return {"suites": suites}


def publish() -> None:
    pass


@click.command(help=__doc__)
@click.option("--tune", "tuning", is_flag=True, help="Choose the peers' settings, and stop.")
@click.option("--publish-only", is_flag=True, help="Rewrite the docs from the stored results.")
def main(tuning: bool, publish_only: bool) -> None:
    if tuning:
        results.save("peers-tuning", tune())
        return
    if not publish_only:
        results.save("peers", run())
    publish()


if __name__ == "__main__":
    main()
