"""What a scope learned, feature by feature and row by row."""

from __future__ import annotations

import math
from collections.abc import Hashable
from numbers import Integral

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.vectors import EMBEDDING
from pp_scope.learning.calibration import log_proba
from pp_scope.learning.outside import base_logits
from pp_scope.network import Floats, per_class
from pp_scope.scope.solution import Solution

Part = tuple[str, str, float, float | Floats]  # feature, source, value, contribution
#: The parts of a score that say nothing about the row itself.
BOOKKEEPING = [
    "(intercept)",
    "(class prior)",
    "(class mix)",
    "(class centres)",
    "(scope intercept)",
    "(local features it lacks)",
    "(higher-order terms)",
]


def feature_table(scope: Solution) -> pd.DataFrame:
    """See `Scope.features`."""
    network, posterior = scope.network, scope.posterior
    features, mean = network.local_features, per_class(posterior.weight_mean)
    weight = mean.max(axis=1)
    table = {
        "feature": pd.Series(scope.local_names, dtype=object),
        "rows": np.bincount(features.indices, minlength=network.n_features),
        "training_rows": scope.training_counts,
        "favours": scope.classes[mean.argmax(axis=1)],
        "weight": weight,
        "influence": weight * (abs(features).T @ network.row_weights),
        "prior_variance": network.prior_variance,
    }
    moments = {
        "prior_mean": network.prior_mean,
        "posterior_mean": posterior.weight_mean,
        "posterior_variance": posterior.weight_variance,
    }
    for name, values in moments.items():
        if values.ndim == 1:
            table[name] = values
        else:
            table |= {f"{name}_{label}": column for label, column in zip(scope.classes, values.T, strict=True)}
    named = np.array([EMBEDDING not in name for name in scope.local_names], bool)
    return pd.DataFrame(table)[named].sort_values("influence", ascending=False, kind="stable", ignore_index=True)


def explain_row(scope: Solution, row: int, against: Hashable | None) -> pd.DataFrame:
    """See `Scope.explain`."""
    label, rival, parts = _parts(scope, row, against)
    parts.sort(key=lambda part: math.fabs(part[3]), reverse=True)
    table = pd.DataFrame(parts, columns=["feature", "source", "value", "contribution"])
    table.attrs = {"label": label, "against": rival, "score": float(table["contribution"].sum())}
    return table


def main_reasons(scope: Solution, row: int, n: int) -> str:
    """See `Scope.reasons`."""
    if not isinstance(n, Integral) or n < 1:
        raise InputError(f"n must be a number of reasons, one or more; got {n!r}")
    label, rival, parts = _parts(scope, row, None)
    if row in scope.network.known_labels:
        return "its label was given"
    totals: dict[str, float] = {}
    for name, _, _, contribution in parts:
        totals[name] = totals.get(name, 0.0) + contribution
    ranked = sorted(totals, key=lambda name: -totals[name])
    names = [name for name in ranked if totals[name] > 0 and name not in BOOKKEEPING][:n]
    listed = ", ".join(map(in_a_list, names))
    return f"{label} rather than {rival}" + (f": {listed}" if names else ", by the share of each class alone")


def in_a_list(name: str) -> str:
    """A mark of punctuation is quoted, and a name of ours loses its brackets."""
    if not any(map(str.isalnum, name)):
        return f"“{name}”"
    return name[1:-1] if name.startswith("(") and name.endswith(")") else name


def _parts(scope: Solution, row: int, against: Hashable | None) -> tuple[Hashable, Hashable, list[Part]]:
    """The row's label, the class that it is set against, and what their log-odds is the sum of."""
    if row not in range(len(scope.proba)):
        raise InputError(f"row must be a position from 0 to {len(scope.proba) - 1}; got {row!r}")
    label, rival, names = int(scope.proba[row].argmax()), _rival(scope, row, against), scope.classes.tolist()
    contrast = (np.arange(len(names)) == label) - (np.arange(len(names)) == rival).astype(float)
    if row in scope.network.known_labels:
        return names[label], names[rival], [("(known label)", "scope", np.nan, np.inf)]
    parts = global_parts(scope, row, contrast)
    if scope.predictor.placer and scope.network.row_weights[row]:
        return names[label], names[rival], _placed_parts(scope, row, contrast, parts)
    return names[label], names[rival], _adapted_parts(scope, row, contrast, parts) if scope.predictor.local else parts


def _rival(scope: Solution, row: int, against: Hashable | None) -> int:
    classes, order = scope.classes.tolist(), np.argsort(-scope.proba[row], kind="stable")
    if against is None:
        flat = scope.flat_proba[row].argmax()
        return int(order[1] if flat == order[0] else flat)
    if against not in classes:
        raise InputError(f"against must be one of the classes {classes}; got {against!r}")
    return classes.index(against)


def global_parts(scope: Solution, row: int, contrast: Floats) -> list[Part]:
    """The flat model says nothing of a class that the scope added."""
    flat, kept = scope.predictor.model.recipe.flat, len(scope.predictor.model.trained_classes)
    if flat is None or scope.global_features is None:
        given, weight = base_logits(scope.flat_proba[[row], :kept]), scope.network.row_weights[[row]]
        given = scope.predictor.calibration.floored(given, weight)[0]
        return [("(base classifier)", "global", np.nan, given @ contrast[:kept] + given.mean() * contrast[kept:].sum())]
    if flat.prior is not None and scope.empty is not None and scope.empty[row]:
        return [("(class prior)", "global", np.nan, flat.prior[:kept] @ contrast[:kept])]
    features = scope.global_features[[row]]
    effects = features.data * (flat.weights[features.indices] @ contrast)
    names = [flat.features.names[column] for column in features.indices]
    parts = [(name, "global", x, effect) for name, x, effect in zip(names, features.data, effects, strict=True)]
    for spelled in scope.spelled:
        own = spelled.values[[row]]
        effects = own.data * (spelled.weights[own.indices] @ contrast)
        words = zip(spelled.words[own.indices], own.data, effects, strict=True)
        parts += [(spelled.prefix + word, "spelling", x, effect) for word, x, effect in words if x]
    return [
        *_embedding_as_one(parts, "(embedding)"),
        ("(intercept)", "global", 1.0, flat.intercept[:kept] @ contrast[:kept]),
    ]


def _embedding_as_one(parts: list[Part], name: str) -> list[Part]:
    """An embedding's coordinates mean nothing one by one."""
    if embedded := [part for part in parts if EMBEDDING in part[0]]:
        whole = name, embedded[0][1], np.nan, sum(part[3] for part in embedded)
        return [*(part for part in parts if EMBEDDING not in part[0]), whole]
    return parts


def _adapted_parts(scope: Solution, row: int, contrast: Floats, flat_parts: list[Part]) -> list[Part]:
    network, calibration = scope.network, scope.predictor.calibration
    weight = network.row_weights[row]
    scale, temperature = float(calibration.scales(weight)), float(calibration.temperatures(weight))
    parts: list[Part] = [(name, source, x, scale * effect) for name, source, x, effect in flat_parts]
    offset = network.logits[row] @ contrast - sum(part[3] for part in parts)
    if scope.predictor.update:
        planned = (
            np.zeros(len(contrast)) + scale * calibration.flat_offset + weight * calibration.network_offset
        ) @ contrast
        source = "(known labels of other rows)" if scope.known.any() else "(other rows that lean that way)"
        parts.append((source, "scope", np.nan, offset - planned))
        offset = planned
    offset += temperature * (np.zeros(len(contrast)) + calibration.final_offset) @ contrast
    parts += [("(class mix)", "scope", np.nan, offset), *local_parts(scope, row, contrast)]
    parts = [(name, source, x, effect / temperature) for name, source, x, effect in parts]
    # Only quadrature's correction to the second-order messages is left. A probability that underflowed shows none.
    rest = log_proba(scope.proba[row]) @ contrast - sum(part[3] for part in parts)
    return [*parts, ("(higher-order terms)", "scope", np.nan, rest if scope.proba[row] @ (contrast < 0) else 0.0)]


def _placed_parts(scope: Solution, row: int, contrast: Floats, flat_parts: list[Part]) -> list[Part]:
    """A mixture's log-odds are close to linear in the point, and so fall to the measurements that make it."""
    placer, mixture, calibration = scope.predictor.placer, scope.network.mixture, scope.predictor.calibration
    assert placer is not None and placer.centres is not None and placer.mix is not None and mixture is not None
    assert placer.variance is not None
    placement, point = placer.placement, mixture.points[row]
    slope = contrast @ (placer.centres / placer.variance) + placement.prior_weight * placement.slopes @ contrast
    whole = slope @ (point - np.abs(contrast) @ placer.centres / 2)  # from midway between the two centres
    parts = [(name, source, x, placement.flat_weight * effect) for name, source, x, effect in flat_parts]
    parts, flat = parts if placement.flat_weight else [], scope.predictor.model.recipe.flat
    features, own = placer.gauge.features, 1 - (placement.neighbours.share if placement.neighbours else 0)
    if flat and scope.global_features is not None and all(part.block.startswith("numbers") for part in features.parts):
        values = features.look_up(flat.features, scope.global_features[[row]].toarray()[0]).astype(np.float32)
        away = placer.gauge.read(values[None], placer.usual)[0] - placer.usual.mean
        effects = own * away * (placer.projection @ placement.rescale @ slope)
        parts += [(name, "local", x, effect) for name, x, effect in zip(features.names, values, effects, strict=True)]
        centres = slope @ (mixture.points[scope.network.row_weights > 0].mean(axis=0) - point) + whole
        parts.append(("(class centres)", "scope", np.nan, centres))
        if placement.neighbours:
            parts.append(("(neighbouring rows)", "scope", np.nan, whole - centres - effects.sum()))
    else:
        parts.append(("(measurements)", "local", np.nan, whole))
    mix = np.log(placer.mix) + placement.flat_weight * placement.flat_offset + calibration.evening
    parts.append(
        ("(class mix)", "scope", np.nan, (mix + calibration.temperature * calibration.final_offset) @ contrast)
    )
    parts = [(name, source, x, effect / calibration.temperature) for name, source, x, effect in parts]
    rest = log_proba(scope.proba[row]) @ contrast - sum(part[3] for part in parts)
    return [*parts, ("(higher-order terms)", "scope", np.nan, rest if scope.proba[row] @ (contrast < 0) else 0.0)]


def local_parts(scope: Solution, row: int, contrast: Floats) -> list[Part]:
    network, posterior = scope.network, scope.posterior
    design, n_classes = network.design, network.n_classes
    # A weight speaks to a row with what the other rows taught it: the row's own echo is taken out.
    centred = design.values[[row]].toarray()[0] - design.row_weights[row] * design.offsets
    mean = per_class(posterior.weight_mean) @ contrast
    if posterior.intercept_mean is not None:
        mean = np.append(mean, per_class(np.array([posterior.intercept_mean])) @ contrast)
    effects = centred * (mean - n_classes * design.variance * centred * (posterior.proba[row] @ contrast))
    own = network.local_features[[row]]
    parts: list[Part] = [
        (scope.local_names[i], "local", z, effects[i]) for i, z in zip(own.indices, own.data, strict=True)
    ]
    absent = effects[: network.n_features].sum() - effects[own.indices].sum()
    return [
        *_embedding_as_one(parts, "(rows of like meaning)"),
        ("(local features it lacks)", "scope", np.nan, absent),
        ("(scope intercept)", "scope", np.nan, effects[network.n_features :].sum()),
    ]
