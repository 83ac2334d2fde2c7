"""What a scope learned, feature by feature and row by row."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from pp_scope.errors import InputError
from pp_scope.features.vectors import EMBEDDING
from pp_scope.inference import Posterior
from pp_scope.learning.outside import base_logits
from pp_scope.learning.placement import NEIGHBOURHOOD
from pp_scope.network import Floats, Network, per_class
from pp_scope.scope.solution import Solution
from pp_scope.spellings import Classes

Part = tuple[str, str, float, Any]  # feature, source, value, contribution
#: The parts of a score that a reason may name, though they are no feature of the user's. Any other is in brackets too.
_TELLING = {"(embedding)", "(rows of like meaning)", "(base classifier)", "(measurements)", "(its other tags)"}
_TELLING |= {"(known labels of other rows)", "(other rows that lean that way)", "(rows with like measurements)"}
_SHARE, _PRESENCE = "(the tag's share)", np.array([-1.0, 1.0])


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
    if row not in range(len(scope.proba)):
        raise InputError(f"row must be a position from 0 to {len(scope.proba) - 1}; got {row!r}")
    names, proba, classes = scope.classes.tolist(), scope.proba[row], Classes(scope.classes)
    asked = None if against is None else classes.names.index(classes.require(against, "against"))
    contrast = np.zeros(len(names))
    if scope.target.exclusive:
        (label, second), flat = np.argsort(-proba, kind="stable")[:2], scope.flat_proba[row].argmax()
        rival = asked if asked is not None else second if flat == label else flat
        about, contrast[rival] = {"label": names[label], "against": names[rival]}, -1
    else:
        changed = scope.indicator[row] != (scope.flat_proba[row] >= scope.thresholds)
        label = np.argmax(proba + changed) if asked is None else asked
        about = {"tag": names[label], "threshold": float(logit(scope.thresholds[label]))}
    contrast[label] += 1
    parts = sorted(_parts(scope, row, contrast), key=lambda part: -abs(part[-1]))
    table = pd.DataFrame(parts, columns=["feature", "source", "value", "contribution"])
    table.attrs = about | {"score": float(table["contribution"].sum())}
    return table


def main_reasons(scope: Solution, row: int, n: int) -> str:
    """See `Scope.reasons`."""
    if not isinstance(n, Integral) or n < 1:
        raise InputError(f"n must be a number of reasons, one or more; got {n!r}")

    def listed(table: pd.DataFrame) -> str:
        totals = table.groupby("feature", sort=False)["contribution"].sum().sort_values(ascending=False, kind="stable")
        ours = totals.index.str.fullmatch(r"\([a-z' -]+\)") & ~totals.index.isin(_TELLING)
        return ", ".join(map(_in_a_list, totals.index[(totals > 0) & ~ours][:n]))

    table = explain_row(scope, row, None)
    if row in scope.network.known_labels:
        return "its label was given" if scope.target.exclusive else "its tags were given"
    if scope.target.exclusive:
        because = f": {names}" if (names := listed(table)) else ", by the share of each class alone"
        return f"{table.attrs['label']} rather than {table.attrs['against']}{because}"
    order = np.argsort(-scope.proba[row], kind="stable")
    tags = scope.classes[order[scope.indicator[row, order]]][: 2 * n]
    sentences = (f"{tag}: {listed(explain_row(scope, row, tag)) or 'by its share alone'}" for tag in tags)
    return "; ".join(sentences) or "no tag reaches its threshold"


def _in_a_list(name: str) -> str:
    """A mark of punctuation is quoted, and a name of ours loses its brackets."""
    return f"“{name}”" if not any(map(str.isalnum, name)) else name[1:-1] if name in _TELLING else name


def _parts(scope: Solution, row: int, contrast: Floats) -> list[Part]:
    """What the log-odds of one class against another, or of a tag, is the sum of."""
    network, posterior, predictor = scope.network, scope.posterior, scope.predictor
    parts, label, weight = _global_parts(scope, row, contrast), int(contrast.argmax()), network.row_weights[[row]]
    if scope.target.exclusive:
        start, echo, sides, name = network.logits[row] @ contrast, 0.0, contrast, "(class mix)"
        rest = scope.proba[row] @ (contrast < 0)
    else:  # A tag has a network of its own, against its absence.
        start, echo, sides, name = network.log_odds[row, label], network.echoes[row, label], _PRESENCE, _SHARE
        parts, rest = _informed(scope, row, label, parts), 1 - scope.proba[row, label]
        network, posterior = network[label], network.posterior_of(posterior, label)
    if row in network.known_labels:
        return [_whole("(known label)", -np.inf if scope.proba[row] @ contrast < contrast.max() else np.inf)]
    if not predictor.local:
        return parts
    maps = predictor.calibration
    scale, temperature = maps.scales(weight).item(), (maps.temperatures(weight)[0] + 0 * contrast)[label]
    final = temperature * (maps.offsets(weight)[0] * contrast).sum()
    if predictor.placer and weight:
        parts = _placed_parts(scope, row, contrast, parts, final)
    else:
        parts = _scaled(parts, scale)
        if predictor.update:
            planned = ((scale * maps.flat_offset + weight * maps.network_offset) * contrast).sum()
            is_taught = network.known_labels or not scope.target.exclusive
            source = "(known labels of other rows)" if is_taught else "(other rows that lean that way)"
            parts.append(_whole(source, start - planned - _total(parts)))
        parts += [
            _whole(name, start - _total(parts) + final - echo),
            *_local_parts(scope, network, posterior, row, sides),
        ]
    # What is left is quadrature's correction to the second-order messages, and any bound on an opinion. A probability
    # that underflowed shows none.
    parts = _scaled(parts, 1 / temperature)
    left = np.log(scope.proba[row, label]) - np.log(rest) - _total(parts) if rest else 0.0
    return [*parts, _whole("(higher-order terms)", left)]


def _informed(scope: Solution, row: int, tag: int, parts: list[Part]) -> list[Part]:
    """A tag's own parts, and what the row's other tags add beyond those of a usual row."""
    informing, rates = scope.model.flat.informing, scope.model.flat.mix
    if informing is None or rates is None or scope.empty[row]:
        return parts
    usual = informing.logits(logit(rates[None]), np.array(informing.length)) - informing.slope * logit(rates)
    parts = [*_scaled(parts, informing.slope), _whole(_SHARE, usual[0, tag], "global")]
    own = _total([part for part in parts if part[1] != "local"])
    return [*parts, _whole("(its other tags)", logit(scope.flat_proba[row, tag]) - own, "tags")]


def _global_parts(scope: Solution, row: int, contrast: Floats) -> list[Part]:
    """The flat model's, and what taking out the scope's shift changed. It says nothing of a class that was added."""
    model, flat, shift = scope.model, scope.model.flat.linear, scope.predictor.shift
    trained = contrast * (np.arange(len(contrast)) < (kept := len(model.trained_classes)))
    if flat is None or scope.terms is None or scope.predictor.from_base or model.estimated:
        given, weight = base_logits(scope.flat_proba[[row], :kept]), scope.network.row_weights[[row]]
        given = scope.predictor.calibration.floored(given, weight)[0]
        return [_whole("(base classifier)", (given - given.mean()) @ contrast[:kept], "global")]
    if flat.prior is not None and scope.empty[row]:
        return [_whole("(class prior)", flat.prior @ trained, "global")]
    features, names, parts = scope.terms.features[[row]], flat.features.names, []
    held, values = features.indices, features.toarray()[0]
    steps = {"global": (0 * values, values)}
    if shift:
        moves = np.concatenate([shift.get(part.block, 0 * part.scale) for part in flat.features.parts])
        steps["local"] = values, values + moves * (values != 0)
    for source, (start, end) in steps.items():
        effects = end - start
        effects[held] *= flat.weights[held] @ contrast
        if bends := model.flat.bends:
            # A column's part is what the bends lose if it alone goes back to its start. The rest is theirs together.
            both = np.array([start, end], np.float32)[:, bends.columns]
            tries = np.where(np.eye(len(bends.columns), dtype=bool), *both)
            first, last, *others = bends.logits(np.vstack([both, tries])) @ contrast[:kept]
            effects[bends.columns] += (own := last - others)
            parts.append(_whole("(columns together)", last - own.sum() - first * (source == "local"), source))
        parts += [(names[column], source, values[column], effects[column]) for column in held]
    for spelled in scope.terms.spelled:
        words = spelled.values[[row]]
        for column, x in zip(words.indices, words.data, strict=True):
            if x:
                parts.append(
                    (spelled.prefix + spelled.words[column], "spelling", x, x * spelled.weights[column] @ contrast)
                )
    return [*_as_one(parts, EMBEDDING, "(embedding)"), ("(intercept)", "global", 1.0, flat.intercept @ trained)]


def _placed_parts(scope: Solution, row: int, contrast: Floats, flat_parts: list[Part], final: float) -> list[Part]:
    """A mixture's log-odds are close to linear in the point, and so fall to the measurements that make it."""
    placer: Any = scope.predictor.placer
    points, flat, features = scope.network.mixture.points, scope.model.flat.linear, placer.gauge.features
    slope, midway = contrast @ (placer.centres / placer.variance), np.abs(contrast) @ placer.centres / 2
    mix = (np.log(placer.mix) + placer.flat_weight * placer.flat_offset) @ contrast + final
    parts = [*_scaled(flat_parts, placer.flat_weight), _whole("(class mix)", mix)]
    numbers = all(part.block.startswith("numbers") for part in features.parts)
    if not (flat and scope.terms and numbers and placer.turn is None):
        return [*parts, _whole("(measurements)", slope @ (points[row] - midway), "local")]
    values = features.look_up(flat.features, scope.terms.features[[row]].toarray()[0]).astype(np.float32)
    away, mean = (
        placer.gauge.read(values[None], placer.usual)[0] - placer.usual.mean,
        points[scope.network.row_weights > 0].mean(axis=0),
    )
    effects = (1 - (placer.neighbours.share if placer.neighbours else 0)) * away * (placer.projection @ slope)
    return [
        *parts,
        *((name, "local", x, effect) for name, x, effect in zip(features.names, values, effects, strict=True)),
        _whole("(class centres)", slope @ (mean - midway)),
        _whole("(neighbouring rows)", slope @ (points[row] - mean) - effects.sum()),
    ]


def _whole(name: str, effect: Any, source: str = "scope") -> Part:
    """A part that is no single feature, and so has no value."""
    return name, source, np.nan, effect


def _total(parts: list[Part]) -> float:
    return float(sum(part[-1] for part in parts))


def _scaled(parts: list[Part], factor: float) -> list[Part]:
    return [(name, source, value, factor * effect) for name, source, value, effect in parts]


def _as_one(parts: list[Part], mark: str, name: str) -> list[Part]:
    """An embedding's coordinates, or the neighbourhoods of a row, mean nothing one by one."""
    marked = [part for part in parts if mark in part[0]]
    return [part for part in parts if mark not in part[0]] + [
        _whole(name, _total(marked), part[1]) for part in marked[:1]
    ]


def _local_parts(scope: Solution, network: Network, posterior: Posterior, row: int, contrast: Floats) -> list[Part]:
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
        *_as_one(_as_one(parts, EMBEDDING, "(rows of like meaning)"), NEIGHBOURHOOD, "(rows with like measurements)"),
        _whole("(local features it lacks)", absent),
        _whole("(scope intercept)", effects[network.n_features :].sum()),
    ]
