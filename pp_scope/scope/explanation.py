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
from pp_scope.learning.plan import log_proba
from pp_scope.network import Floats, Network, per_class
from pp_scope.scope.solution import Solution
from pp_scope.spellings import Classes

Part = tuple[str, str, float, Any]  # feature, source, value, contribution
#: The parts of a score that a reason may name, though they are no feature of the user's. Any other is in brackets too.
_TELLING = ("(embedding)", "(rows of like meaning)", "(base classifier)", "(measurements)", "(its other tags)")
_TELLING += ("(known labels of other rows)", "(other rows that lean that way)", "(rows with like measurements)")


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
    if scope.target.exclusive:
        (label, second), flat = np.argsort(-proba, kind="stable")[:2], scope.flat_proba[row].argmax()
        rival = asked if asked is not None else second if flat == label else flat
        contrast = np.eye(1, len(names), label)[0] - np.eye(1, len(names), rival)[0]
        parts, about = _parts(scope, row, contrast), {"label": names[label], "against": names[rival]}
    else:
        changed = scope.indicator[row] != (scope.flat_proba[row] >= scope.thresholds)
        tag = int(np.argmax(proba + changed)) if asked is None else asked
        parts, about = (
            _tag_parts(scope, row, tag),
            {"tag": names[tag], "threshold": float(logit(scope.thresholds[tag]))},
        )
    table = pd.DataFrame(
        sorted(parts, key=lambda part: -abs(part[-1])), columns=["feature", "source", "value", "contribution"]
    )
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
    """What the log-odds of one class against another is the sum of."""
    network, predictor, calibration = scope.network, scope.predictor, scope.predictor.calibration
    if row in network.known_labels:
        return [("(known label)", "scope", np.nan, np.inf)]
    parts, weight, zeros = _global_parts(scope, row, contrast), network.row_weights[[row]], np.zeros(len(contrast))
    if not predictor.local:
        return parts
    scale, temperature = calibration.scales(weight).item(), calibration.temperatures(weight).item()
    final = temperature * (zeros + calibration.offsets(weight)[0]) @ contrast
    if predictor.placer and weight:
        parts = _placed_parts(scope, row, contrast, parts, final)
    else:
        parts = _scaled(parts, scale)
        offset = network.logits[row] @ contrast - _total(parts)
        if predictor.update:
            planned = (zeros + scale * calibration.flat_offset + weight * calibration.network_offset) @ contrast
            source = "(known labels of other rows)" if scope.known.any() else "(other rows that lean that way)"
            parts.append((source, "scope", np.nan, offset - planned))
            offset = planned
        parts += [
            ("(class mix)", "scope", np.nan, offset + final),
            *_local_parts(scope, network, scope.posterior, row, contrast),
        ]
    shows = scope.proba[row] @ (contrast < 0)  # A probability that underflowed shows no rest.
    return _with_rest(_scaled(parts, 1 / temperature), log_proba(scope.proba[row]) @ contrast if shows else np.nan)


def _tag_parts(scope: Solution, row: int, tag: int) -> list[Part]:
    """What the log-odds of a tag is the sum of."""
    networks, calibration, informing = scope.network, scope.predictor.calibration, scope.model.flat.informing
    if not np.isnan(known := networks.known[row, tag]):
        return [("(known label)", "scope", np.nan, np.inf if known else -np.inf)]
    assert informing is not None
    parts, flat = _global_parts(scope, row, np.eye(1, len(networks), tag)[0]), logit(scope.flat_proba[row, tag])
    if scope.empty is None or not scope.empty[row]:
        parts = _scaled(parts, informing.slope)
        moves = _total([part for part in parts if part[1] == "local"])
        parts.append(("(its other tags)", "tags", np.nan, flat + moves - _total(parts)))
    if not scope.predictor.local:
        return parts
    weight = networks.row_weights[[row]]
    if scope.predictor.update:
        parts.append(("(known labels of other rows)", "scope", np.nan, networks.log_odds[row, tag] - _total(parts)))
    if weight:
        local = _local_parts(
            scope, networks[tag], networks.posterior_of(scope.posterior, tag), row, np.array([-1.0, 1.0])
        )
        parts += _as_one(local, NEIGHBOURHOOD, "(rows with like measurements)")
    temperature, offset = (
        np.broadcast_to(each(weight), (1, len(networks)))[0, tag]
        for each in (calibration.temperatures, calibration.offsets)
    )
    parts.append(("(the tag's share)", "scope", np.nan, temperature * offset - networks.echoes[row, tag]))
    return _with_rest(_scaled(parts, 1 / temperature), logit(scope.proba[row, tag]))


def _global_parts(scope: Solution, row: int, contrast: Floats) -> list[Part]:
    """The flat model's, and what taking out the scope's shift changed. It says nothing of a class that the scope added."""
    model, flat, kept = scope.model, scope.model.flat.linear, len(scope.model.trained_classes)
    if flat is None or scope.terms is None or scope.predictor.from_base or model.estimated:
        given, weight = base_logits(scope.flat_proba[[row], :kept]), scope.network.row_weights[[row]]
        given = scope.predictor.calibration.floored(given, weight)[0]
        return [("(base classifier)", "global", np.nan, given @ contrast[:kept] + given.mean() * contrast[kept:].sum())]
    if flat.prior is not None and scope.empty is not None and scope.empty[row]:
        return [("(class prior)", "global", np.nan, flat.prior[:kept] @ contrast[:kept])]
    features, names = scope.terms.features[[row]], flat.features.names
    values, slopes = np.zeros(len(names)), np.zeros(len(names))
    values[features.indices], slopes[features.indices] = features.data, flat.weights[features.indices] @ contrast
    moves = [scope.predictor.shift.get(part.block, np.zeros(len(part.names))) for part in flat.features.parts]
    moved, parts = values + np.concatenate([np.zeros(0), *moves]) * (values != 0), []
    for source, start, end in [("global", 0 * values, values)] + [("local", values, moved)] * bool(
        scope.predictor.shift
    ):
        effects = (end - start) * slopes
        if bends := model.flat.bends:
            # A column's part is what the bends lose if it alone goes back to its start. The rest is theirs together.
            both = np.array([start, end], np.float32)[:, bends.columns]
            tries = np.where(np.eye(len(bends.columns), dtype=bool), both[0], both[1])
            first, last, *others = bends.logits(np.vstack([both, tries])) @ contrast[:kept]
            effects[bends.columns] += (own := last - np.array(others))
            parts.append(("(columns together)", source, np.nan, last - own.sum() - first * (source == "local")))
        parts += [(names[column], source, values[column], effects[column]) for column in features.indices]
    for spelled in scope.terms.spelled:
        own = spelled.values[[row]]
        words = zip(
            spelled.words[own.indices], own.data, own.data * (spelled.weights[own.indices] @ contrast), strict=True
        )
        parts += [(spelled.prefix + word, "spelling", x, effect) for word, x, effect in words if x]
    return [
        *_as_one(parts, EMBEDDING, "(embedding)"),
        ("(intercept)", "global", 1.0, flat.intercept[:kept] @ contrast[:kept]),
    ]


def _placed_parts(scope: Solution, row: int, contrast: Floats, flat_parts: list[Part], final: float) -> list[Part]:
    """A mixture's log-odds are close to linear in the point, and so fall to the measurements that make it."""
    placer, mixture, flat = scope.predictor.placer, scope.network.mixture, scope.model.flat.linear
    assert placer is not None and placer.centres is not None and placer.mix is not None and placer.variance is not None
    slope, point = contrast @ (placer.centres / placer.variance), mixture.points[row]
    whole = slope @ (point - np.abs(contrast) @ placer.centres / 2)  # from midway between the two centres
    parts, features = _scaled(flat_parts, placer.flat_weight), placer.gauge.features
    if (
        flat
        and scope.terms
        and placer.turn is None
        and all(part.block.startswith("numbers") for part in features.parts)
    ):
        values = features.look_up(flat.features, scope.terms.features[[row]].toarray()[0]).astype(np.float32)
        away = placer.gauge.read(values[None], placer.usual)[0] - placer.usual.mean
        effects = (1 - (placer.neighbours.share if placer.neighbours else 0)) * away * (placer.projection @ slope)
        parts += [(name, "local", x, effect) for name, x, effect in zip(features.names, values, effects, strict=True)]
        centres = slope @ (mixture.points[scope.network.row_weights > 0].mean(axis=0) - point) + whole
        parts += [
            ("(class centres)", "scope", np.nan, centres),
            ("(neighbouring rows)", "scope", np.nan, whole - centres - effects.sum()),
        ]
    else:
        parts.append(("(measurements)", "local", np.nan, whole))
    return [
        *parts,
        (
            "(class mix)",
            "scope",
            np.nan,
            (np.log(placer.mix) + placer.flat_weight * placer.flat_offset) @ contrast + final,
        ),
    ]


def _total(parts: list[Part]) -> float:
    return float(sum(part[-1] for part in parts))


def _scaled(parts: list[Part], factor: float) -> list[Part]:
    return [(name, source, value, factor * effect) for name, source, value, effect in parts]


def _with_rest(parts: list[Part], score: float) -> list[Part]:
    """What is left is quadrature's correction to the second-order messages, and any bound on an opinion."""
    return [*parts, ("(higher-order terms)", "scope", np.nan, score - _total(parts) if np.isfinite(score) else 0.0)]


def _as_one(parts: list[Part], mark: str, name: str) -> list[Part]:
    """An embedding's coordinates, or the neighbourhoods of a row, mean nothing one by one."""
    marked = [part for part in parts if mark in part[0]]
    return [part for part in parts if mark not in part[0]] + [
        (name, each[1], np.nan, _total(marked)) for each in marked[:1]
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
        *_as_one(parts, EMBEDDING, "(rows of like meaning)"),
        ("(local features it lacks)", "scope", np.nan, absent),
        ("(scope intercept)", "scope", np.nan, effects[network.n_features :].sum()),
    ]
