"""Adapt to one scope: plan its network, run EP, and fall back on the flat model where that fails."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.blocks import FeatureRows
from pp_scope.inference import Posterior, convergence_warning, solve
from pp_scope.inference.trust import outside_trusted_range
from pp_scope.learning.calibration import log_proba
from pp_scope.learning.linear import Linear
from pp_scope.learning.recipe import Evidence, Plan, Settings
from pp_scope.learning.trained import Trained
from pp_scope.network import Floats, per_class
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.result import OK, Scope


def adapt(
    model: Trained,
    settings: Settings,
    X: Any,
    base_proba: Floats | None = None,
    known_labels: Any = None,
    class_mix: Any = None,
) -> Scope:
    rows = model.read(X)
    logits, from_base = model.logits(rows, base_proba), base_proba is not None
    notices: list[Warning] = []
    known = known_positions(known_labels, model.classes, rows.n_rows, notices)
    mix = None if class_mix is None else _shares(class_mix, model.classes)
    plan = model.recipe.plan(Evidence(settings, rows, logits, from_base, known, mix))
    posterior = plan.posterior or solve(plan.network)
    if failure := convergence_warning(posterior):
        notices.append(failure)

    flat_proba = softmax(logits, axis=1) if base_proba is None else base_proba
    if plan.back_off or not posterior.converged:
        status = f"backed off: {plan.back_off}" if plan.back_off else "not converged"
        predictor, proba = Predictor(model, from_base=from_base), flat_proba.copy()
    else:
        status, local = OK, _local_model(plan, posterior)
        predictor = Predictor(model, local, plan.update, plan.calibration, from_base)
        inside = plan.network.row_weights > 0
        proba = softmax(plan.calibration.after(log_proba(posterior.proba), plan.network.row_weights), axis=1)
        if plan.update is None and mix is None:
            proba[~inside] = flat_proba[~inside]  # equal already, but for rounding
        if doubt := outside_trusted_range(plan.network, posterior):
            notices.append(ScopeWarning(doubt))
    proba[list(known)] = np.eye(len(model.classes))[list(known.values())]

    flat = model.recipe.flat
    new_share = _new_share(rows, flat) if flat else None
    if new_share == 1 and not from_base and not any(b.kind in ("numbers", "embedding") for b in rows.blocks.values()):
        message = "the scope shares no word or feature with training, so nothing ties its rows to the classes"
        notices.append(ScopeWarning(message))
    counts = plan.local.look_up(flat.features, model.recipe.row_counts) if flat else np.zeros(len(plan.local), int)
    features = flat.features.transform(rows) if flat and not from_base else None
    return Scope(
        proba,
        flat_proba,
        status,
        plan.network,
        posterior,
        predictor,
        plan.local.names,
        counts,
        new_share,
        features,
        tuple(notices),
    )


def _local_model(plan: Plan, posterior: Posterior) -> Linear:
    weights = per_class(posterior.weight_mean)
    intercept = -plan.network.design.offsets[: len(weights)] @ weights
    if posterior.intercept_mean is not None:
        intercept += per_class(np.array([posterior.intercept_mean]))[0]
    return Linear(plan.local, weights, intercept)


def _new_share(rows: FeatureRows, flat: Linear) -> float:
    known = {part.block: part.names for part in flat.features.parts}
    new = total = 0
    for key, block in rows.blocks.items():
        if block.kind in ("words", "counts", "categories", "amounts"):
            unseen = known[key].get_indexer(block.names) < 0 if key in known else slice(None)
            new, total = new + int(block.row_counts[unseen].sum()), total + block.values.nnz
    return new / total if total else 0.0


def known_positions(known_labels: Any, classes: Any, n_rows: int, notices: list[Warning] | None = None) -> dict[int, int]:
    """{row: class position}. Blank labels are unknown; labels outside the classes are reported and skipped."""
    if known_labels is None:
        return {}
    if not isinstance(known_labels, Mapping):
        if np.ndim(known_labels) != 1 or len(known_labels) != n_rows:
            raise InputError("known_labels must be {row position: label}, or a label or a blank for every row")
        known_labels = dict(enumerate(known_labels))
    positions = {label: position for position, label in enumerate(classes.tolist())}
    known, strangers = {}, []
    for row, label in known_labels.items():
        if row not in range(n_rows):
            raise InputError(f"known_labels names row {row!r}, but X has the rows 0 to {n_rows - 1}")
        if label in positions:
            known[int(row)] = positions[label]
        elif not (pd.isna(label) or str(label).strip() == ""):
            strangers.append(label)
    if strangers and notices is not None:
        names = ", ".join(map(repr, list(dict.fromkeys(map(str, strangers)))[:5]))
        message = f"{len(strangers)} known labels are not among the model's classes, and were ignored: {names}"
        notices.append(ScopeWarning(message))
    return known


def _shares(class_mix: Any, classes: Any) -> Floats:
    names = classes.tolist()
    if isinstance(class_mix, Mapping | pd.Series):
        given = dict(class_mix)
        if set(given) != set(names):
            raise InputError(f"class_mix must give a share for each of the classes {names}; got {list(given)}")
        class_mix = [given[name] for name in names]
    try:
        shares = np.array(class_mix, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"class_mix must hold numbers; got {class_mix!r}") from None
    if shares.shape != (len(names),) or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise InputError(f"class_mix must be {len(names)} shares, none negative; got {shares.tolist()}")
    return shares / shares.sum()
