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

TUNING_TASKS = 3
#: The columns that ``comparisons.suite`` measures.
SUITE_METHODS = ("flat", "auto", "self-training")
SKADA_METHODS: dict[str, dict[str, Any]] = {
    "CORAL": {},
    "SubspaceAlignment": {"n_components": 20, "random_state": 0},
    "DiscriminatorReweight": {},
    "LinearOTMapping": {},
    "OTMapping": {},
}


def skada_method(data: peers.Joint, method: str, dimensions: int, C: float) -> Floats:
    """skada needs dense rows, so it gets the leading singular vectors of training and scope together."""
    shared = data.rows[:, data.rows.getnnz(axis=0) > 1]
    rows = normalize(TruncatedSVD(dimensions, n_iter=3, random_state=0).fit_transform(shared))
    n_train, domains = len(data.labels), np.where(data.partial_labels < 0, -2, 1)
    with sklearn.config_context(enable_metadata_routing=True):  # importing skada turns this on for good
        import skada

        base = peers.logistic(C).set_fit_request(sample_weight=True)
        model = getattr(skada, method)(base, **SKADA_METHODS[method])
        model.fit(rows, data.partial_labels, sample_domain=domains)
        return np.asarray(model.predict_proba(rows[n_train:], sample_domain=domains[n_train:]))


PEERS: dict[str, tuple[Callable[..., Floats], dict[str, list[Any]]]] = {
    "tsvm": (peers.transductive_svm, {"C": [0.1, 0.3, 1.0, 3.0, 10.0]}),
    "label-spreading": (peers.label_spreading, {"neighbours": [10, 30, 100], "alpha": [0.2, 0.5, 0.9]}),
    "em-naive-bayes": (
        peers.em_naive_bayes,
        {"smoothing": [0.01, 0.03, 0.1, 0.3], "scope_weight": [0.03, 0.1, 0.3, 1.0]},
    ),
    "prior-correction": (peers.prior_correction, {"C": [10.0, 100.0, 1e3, 1e4, 1e5]}),
    "skada": (skada_method, {"method": list(SKADA_METHODS), "dimensions": [30, 100], "C": [1.0, 10.0]}),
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
    sample = [
        every[position]
        for every in map(tasks, MAIN_SUITES)
        for position in np.linspace(0, len(every) - 1, TUNING_TASKS, dtype=int)
    ]
    tried = [(name, settings) for name, (_, grid) in PEERS.items() for settings in ParameterGrid(grid)]
    found = []
    with progress("Tuning", len(sample)) as advance:
        for task in sample:
            found.append(errors(task, [partial(PEERS[name][0], **settings) for name, settings in tried]))
            advance()
    means = np.mean(found, axis=0)
    ranked: dict[str, Any] = {name: [] for name in PEERS}
    for position in np.argsort(means, kind="stable"):
        name, settings = tried[position]
        ranked[name].append({"settings": settings, "error": round(means[position], 2)})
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
        by_method = zip(PEERS, np.transpose(found).round(2).tolist(), strict=True)
        suites[suite] = {name: {"error": values} for name, values in by_method}
        click.echo(f"{suite}: {dict(zip(PEERS, np.mean(found, axis=0).round(2).tolist(), strict=True))}", err=True)
    return {"suites": suites}


def error_table(peer_suites: dict[str, Any], own_suites: dict[str, Any]) -> str:
    """Mean error by suite and method, with each row's lowest in bold."""
    names = [*SUITE_METHODS, *PEERS]
    errors = {}
    for suite, found in peer_suites.items():
        found = own_suites[suite] | found
        if len({len(found[name]["error"]) for name in names}) > 1:
            raise SystemExit(f"suite.json and peers.json hold different tasks for {suite}; run both again")
        errors[suite] = np.array([np.mean(found[name]["error"]) for name in names])
    errors["*mean of the suites*"] = np.mean(list(errors.values()), axis=0)
    rows = [
        [suite, *(f"**{error:.2f}**" if error == row.min().round(2) else error for error in row.round(2))]
        for suite, row in errors.items()
    ]
    return results.table(["Suite", *names], rows)


def publish() -> None:
    tuning = results.load("peers-tuning")
    rows = [
        [name, ", ".join(f"{key} = {value}" for key, value in settings.items()), len(tuning[name])]
        for name, settings in best_settings().items()
    ]
    results.publish(
        "measurements/field.md", "peer-settings", results.table(["Peer", "Setting", "Settings tried"], rows)
    )
    if not (results.RESULTS / "suite.json").exists():
        raise SystemExit("the table also needs results/suite.json; run python -m comparisons.suite")
    table = error_table(results.load("peers")["suites"], results.load("suite")["suites"])
    results.publish("measurements/field.md", "peers", table)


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
