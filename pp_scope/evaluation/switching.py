"""`versus`: set a retrained model beside the one in use, on rows that were drawn at random and labelled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.batch.each import adapt_each
from pp_scope.batch.reading import read_run
from pp_scope.batch.roles import Roles
from pp_scope.errors import InputError, issue, warn
from pp_scope.evaluation.later import read_truth
from pp_scope.evaluation.scoring import Marked, highest_mean, scope_weights
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.scope.adapter import Adaptable, Adapter

#: A model that is no better than the margin is switched to with at most this probability.
_RISK = 0.1
#: Common rows recur in any training set, so a leak shows as one model having this much more of the labelled rows.
_LEAK = 0.1


def versus(
    old: Adaptable,
    new: Adaptable,
    data: PathLike,
    random_from: Sequence[PathLike],
    roles: Roles | None = None,
    options: ReadOptions | None = None,
    margin: float = 0.0,
) -> dict[str, Any]:
    """What ``pp-scope versus --json`` prints. Each model adapts to the scopes of ``data``, as in `predict`.

    Errors are those of all the rows of the labelled scopes, so each label counts by the size of its scope. ``switch``
    is true if, with 90% confidence, the new error is below the old one plus ``margin``; ``most_change`` is that bound.
    """
    (before, seen), (after, seen_now) = (_judged(m, data, random_from, roles or Roles(), options) for m in (old, new))
    if abs(seen_now - seen) > _LEAK:
        warn(
            f"the new model had {seen_now:.0%} of the labelled rows in training, and the old one {seen:.0%}. If either "
            "was trained on them, this says nothing: draw from rows that neither model has seen"
        )
    rows = before.assign(now=after["wrong"], change=after["wrong"] - before["wrong"]).dropna()
    most = highest_mean(rows["change"], rows["weight"], 1 - _RISK)
    scopes = [{"name": name} | _figures(own) for name, own in rows.groupby("scope")]
    return {"switch": most < margin, "margin": margin, "most_change": most, **_figures(rows), "scopes": scopes}


def _figures(rows: pd.DataFrame) -> dict[str, Any]:
    old, new = np.average(rows[["wrong", "now"]], axis=0, weights=rows["weight"])
    fixed, broken = sum(rows["change"] < 0), sum(rows["change"] > 0)
    return {"rows": len(rows), "old_error": old, "new_error": new, "fixed": fixed, "broken": broken}


def _judged(
    model: Adaptable, data: PathLike, random_from: Sequence[PathLike], roles: Roles, options: ReadOptions | None
) -> tuple[pd.DataFrame, float]:
    """Each labelled row's scope, weight and whether it is wrong, by position; and the share that training had."""
    adapter = Adapter.of(model)
    [rows] = read_run(adapter, data, roles, options, random_from=random_from, whole=True)
    free = np.ones(len(rows), bool) & pd.isna(rows.known)
    drawn = free & pd.notna(rows.drawn)
    if not drawn.any():
        raise InputError("`random_from` labels no row of the data; fill in a file that `pp-scope predict --draw` wrote")
    labelled, weights = rows.take(np.flatnonzero(drawn)), scope_weights(rows.scopes[free], drawn[free])
    needed = np.flatnonzero(pd.Index(rows.scopes).isin(labelled.scopes))
    run = adapt_each(adapter, rows.take(needed), keep_scopes=False)
    issue(run.notices, depth=1)
    _, truth = read_truth(labelled.drawn, run.target)
    # A class that the model lacks is never chosen.
    chosen = run.target.chosen(run.proba[drawn[needed]]) @ np.eye(len(run.target.classes), truth.shape[1])
    wrong = Marked(truth, weights, chosen > 0).wrong.astype(int)
    terms = adapter.model and adapter.model.read(labelled.inputs).terms
    seen = (terms and adapter.model.seen_share(terms)) or 0.0
    return pd.DataFrame({"scope": labelled.scopes, "weight": weights, "wrong": wrong}, labelled.positions), seen
