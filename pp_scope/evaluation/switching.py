"""`versus`: set a retrained model beside the one in use, on rows that were drawn at random and labelled."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from pp_scope.batch.each import adapt_each
from pp_scope.batch.reading import read_run
from pp_scope.batch.roles import Roles
from pp_scope.errors import InputError, ScopeWarning, issue
from pp_scope.features.tags import read_cells
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.scope.adaptation import unseen_share
from pp_scope.scope.adapter import Adaptable, Adapter
from pp_scope.spellings import Classes

#: A model that is no better than the margin is switched to with at most this probability.
_RISK = 0.1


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

    ``switch`` is true if, with 90% confidence, the new model's error is below the old one's plus ``margin``.
    """
    (before, unseen), (after, still) = (_judged(m, data, random_from, roles or Roles(), options) for m in (old, new))
    if unseen and still == 0:
        warnings.warn(
            "the new model knows every word of the labelled rows, and the old one does not. If it was trained on "
            "them, this says nothing: draw from rows that neither model has seen",
            ScopeWarning,
            stacklevel=2,
        )
    rows = before.join(after["wrong"].rename("wrong_now"), how="inner")
    return switch_verdict(rows["wrong"], rows["wrong_now"], margin) | {
        "scopes": [{"name": name} | _figures(own["wrong"], own["wrong_now"]) for name, own in rows.groupby("scope")]
    }


def switch_verdict(before: Any, after: Any, margin: float = 0.0) -> dict[str, Any]:
    """From masks of the same rows' errors. With no margin it is McNemar's exact test, one-sided.

    ``most_change`` bounds the change in error: by the broken rows' share of those that differ, times how many may.
    """
    found = _figures(before, after)
    differ = found["fixed"] + found["broken"]
    lean = 2 * _upper(found["broken"], differ) - 1
    most = lean * (differ / found["rows"] if lean < 0 else _upper(differ, found["rows"]))
    return {"switch": most < margin, "margin": margin, "most_change": most, **found}


def _upper(hits: int, draws: int) -> float:
    return float(betaincinv(hits + 1, draws - hits, 1 - _RISK)) if hits < draws else 1.0


def _figures(before: Any, after: Any) -> dict[str, Any]:
    errors = {"old_error": float(np.mean(before)), "new_error": float(np.mean(after))}
    return {
        "rows": len(before),
        **errors,
        "fixed": int(np.sum(before & ~after)),
        "broken": int(np.sum(after & ~before)),
    }


def _judged(
    model: Adaptable, data: PathLike, random_from: Sequence[PathLike], roles: Roles, options: ReadOptions | None
) -> tuple[pd.DataFrame, float | None]:
    """Each labelled row's scope and whether it is wrong, by its position; and the share of their words that is new."""
    adapter = Adapter.of(model)
    [rows] = read_run(adapter, data, roles, options, random_from=random_from, whole=True)
    drawn = np.zeros(len(rows), bool) if rows.drawn is None else pd.notna(rows.drawn)
    if rows.known is not None:
        drawn &= pd.isna(rows.known)
    if rows.drawn is None or not drawn.any():
        raise InputError("`random_from` labels no row of the data; fill in a file that `pp-scope predict --draw` wrote")
    labels, positions, labelled = rows.drawn[drawn], rows.positions[drawn], rows.take(np.flatnonzero(drawn))
    needed = np.flatnonzero(pd.Index(rows.scopes).isin(labelled.scopes))
    run = adapt_each(adapter, replace(rows.take(needed), positions=np.arange(len(needed))), keep_scopes=False)
    issue(run.notices, depth=1)
    if adapter.tagging:
        given = read_cells([labels.tolist()], run.classes, "`random_from`")
        wrong = given.wrong(run.proba[drawn[needed]] >= adapter.tagging.thresholds).tolist()
    else:
        find, predicted = Classes(run.classes).find, run.proba[drawn[needed]].argmax(axis=1)
        wrong = [find(label) != position for label, position in zip(labels, predicted, strict=True)]
    flat = adapter.model and adapter.model.recipe.flat
    unseen = unseen_share(adapter.read(labelled.inputs).rows, flat) if flat else None
    return pd.DataFrame({"scope": labelled.scopes, "wrong": wrong}, positions), unseen
