"""What a scope learned, feature by feature and row by row."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import repeat
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from pp_scope.errors import InputError
from pp_scope.features.kinds import Integers
from pp_scope.features.vectors import EMBEDDING
from pp_scope.learning.flat import Flat
from pp_scope.learning.outside import base_logits
from pp_scope.learning.placement import NEIGHBOURHOOD
from pp_scope.network import Floats, per_class
from pp_scope.scope.solution import Solution
from pp_scope.spellings import Classes

Part = tuple[str, str, float, Any]  # feature, source, value, contribution
#: The parts of a score that a reason may name, though they are no feature of the user's. Any other is in brackets too.
_TELLING = re.compile(
    r"\((embedding|base classifier|measurements|its other tags|.*other rows.*|rows (of|with) like .*)\)"
)
_OURS = re.compile(r"\([a-z' -]+\)")


def feature_table(scope: Solution) -> pd.DataFrame:
    """See `Scope.features`."""
    network, posterior = scope.network, scope.posterior
    table = dict(scope.influences())
    table |= {"favours": scope.classes[table["favours"]], "prior_variance": network.prior_variance}
    moments = network.prior_mean, posterior.weight_mean, posterior.weight_variance
    for name, values in zip(("prior_mean", "posterior_mean", "posterior_variance"), moments, strict=True):
        names = [name] if values.ndim == 1 else [f"{name}_{label}" for label in scope.classes]
        table.update(zip(names, np.atleast_2d(values.T), strict=True))
    named = np.array([EMBEDDING not in name for name in scope.local_names], bool)
    return pd.DataFrame(table)[named].sort_values("influence", ascending=False, kind="stable", ignore_index=True)


def explain_row(scope: Solution, row: int, against: Hashable | None) -> pd.DataFrame:
    """See `Scope.explain`."""
    about, parts = _explained(scope, row, against)
    table = pd.DataFrame(parts, columns=["feature", "source", "value", "contribution"])
    table.attrs = about | {"score": _total(parts)}
    return table.sort_values("contribution", key=abs, ascending=False, kind="stable", ignore_index=True)


def main_reasons(scope: Solution, row: int, n: int) -> str:
    """See `Scope.reasons`."""
    if not isinstance(n, Integral) or n < 1:
        raise InputError(f"n must be a number of reasons, one or more; got {n!r}")

    def listed(parts: list[Part]) -> str:
        totals: Counter[str] = Counter()
        for name, _, _, effect in parts:
            if telling := _TELLING.fullmatch(name):
                totals[telling[1]] += effect
            elif not _OURS.fullmatch(name):  # A mark of punctuation is quoted.
                totals[name if any(map(str.isalnum, name)) else f"“{name}”"] += effect
        return ", ".join(name for name, _ in (+totals).most_common(n))

    about, parts = _explained(scope, row, None)
    if row in scope.network.known_labels:
        return "its label was given" if scope.target.exclusive else "its tags were given"
    if scope.target.exclusive:
        because = f": {names}" if (names := listed(parts)) else ", by the share of each class alone"
        return f"{about['label']} rather than {about['against']}{because}"
    order = np.argsort(-scope.proba[row], kind="stable")
    tags = scope.classes[order[scope.proba[row, order] >= scope.thresholds[order]]][: 2 * n]
    sentences = (f"{tag}: {listed(_explained(scope, row, tag)[1]) or 'by its share alone'}" for tag in tags)
    return "; ".join(sentences) or "no tag reaches its threshold"


def _explained(scope: Solution, row: int, against: Hashable | None) -> tuple[dict[str, Any], list[Part]]:
    """Which log-odds are explained, and what they are the sum of."""
    if row not in range(len(scope.proba)):
        raise InputError(f"row must be a position from 0 to {len(scope.proba) - 1}; got {row!r}")
    names, proba, flat = scope.classes.tolist(), scope.proba[row], scope.flat_proba[row]
    asked = None if against is None else names.index(Classes(names).require(against, "against"))
    contrast = np.zeros(len(names))
    if scope.target.exclusive:
        label, second = np.argsort(-proba, kind="stable")[:2]
        rival = asked if asked is not None else second if flat.argmax() == label else flat.argmax()
        about = {"label": names[label], "against": names[rival]}
        rest = proba[rival]
        contrast[rival] = -1
    else:
        changed = (proba >= scope.thresholds) != (flat >= scope.thresholds)
        label = np.argmax(proba + changed) if asked is None else asked
        about = {"tag": names[label], "threshold": float(logit(scope.thresholds[label]))}
        rest = 1 - proba[label]
    contrast[label] += 1
    # A tag has a network of its own, against its absence.
    if row in (scope.network if scope.target.exclusive else scope.network[label]).known_labels:
        return about, [_whole("(known label)", np.inf if proba[label] else -np.inf)]
    parts = _flat_parts(scope, row, contrast)
    if not scope.predictor.local:
        return about, parts
    # The offsets of the classes, a mixture's centres and the solver's higher-order terms belong to no feature. A
    # probability that underflowed cannot show them.
    parts = _adapted_parts(scope, row, contrast, parts)
    left = np.log(proba[label] / rest) - _total(parts) if rest else 0.0
    return about, [*parts, _whole("(the scope as a whole)", left)]


def _flat_parts(scope: Solution, row: int, contrast: Floats) -> list[Part]:
    """The flat model's, and what taking out the scope's shift changed. It says nothing of a class that was added."""
    model, terms = scope.model, scope.terms
    flat, linear = model.flat, model.flat.linear
    trained = contrast[: (kept := len(model.trained_classes))]
    if linear is None or terms is None or scope.predictor.from_base or model.estimated:
        given, weight = base_logits(scope.flat_proba[[row], :kept]), scope.network.row_weights[[row]]
        given = scope.predictor.calibration.floored(given, weight)[0]
        return [_whole("(base classifier)", (given - given.mean()) @ trained, "global")]
    score, features = terms.logits[row, :kept] @ trained, terms.features[[row]]
    if scope.empty[row]:
        return [_whole("(class prior)", score, "global")]
    values, held = features.toarray()[0], features.indices
    names = [linear.features.names[column] for column in held]
    effects = _effects(flat, values, held, trained)
    parts = _each(names, "global", values[held], effects)
    for spelled in terms.spelled:
        words = spelled.values[[row]]
        words.eliminate_zeros()
        spellings = spelled.weights[words.indices] @ contrast * words.data
        parts += _each(spelled.prefix + spelled.words[words.indices], "spelling", words.data, spellings)
    parts.append(_whole("(intercept)", linear.intercept[:kept] @ trained, "global"))
    if informing := flat.informing:  # The row's other tags count by what they add beyond those of a usual row.
        rates: Any = logit(flat.mix)
        usual = informing.logits(rates[None], np.array(informing.length))[0] - informing.slope * rates
        parts = [*_scaled(parts, informing.slope), _whole("(the tag's share)", usual @ contrast, "global")]
        parts.append(_whole("(its other tags)", score - _total(parts), "tags"))
    elif flat.bends:
        parts.append(_whole("(columns together)", score - _total(parts), "global"))
    if shift := scope.predictor.shift:
        moves = np.concatenate([shift.get(part.block, 0 * part.scale) for part in linear.features.parts])
        change = _effects(flat, values + moves * (values != 0), held, trained) - effects
        parts += _each(names, "local", values[held], change * (informing.slope if informing else 1))
    return _as_one(parts, EMBEDDING, "(embedding)")


def _effects(flat: Flat, values: Floats, held: Integers, contrast: Floats) -> Floats:
    """Each ``held`` feature's weight times its value, plus what the bends would lose if it alone were zero."""
    assert flat.linear
    effects = np.zeros_like(values)
    if bends := flat.bends:
        tries = values[bends.columns] * (1 - np.eye(len(bends.columns) + 1, len(bends.columns)))
        *without, whole = bends.logits(tries.astype(np.float32)) @ contrast
        effects[bends.columns] = whole - without
    return effects[held] + values[held] * (flat.linear.weights[held, : len(contrast)] @ contrast)


def _adapted_parts(scope: Solution, row: int, contrast: Floats, parts: list[Part]) -> list[Part]:
    """The flat ``parts`` as they count after adapting, and those that the scope added."""
    network, maps, placer = scope.network, scope.predictor.calibration, scope.predictor.placer
    scale = maps.scales(weight := network.row_weights[[row]]).item()
    cooling = 1 / (maps.temperatures(weight)[0] + 0 * contrast)[contrast.argmax()]
    if placer and weight:
        return _scaled(_scaled(parts, placer.flat_weight) + _placed_parts(scope, row, contrast), cooling)
    parts = _scaled(parts, scale)
    if scope.predictor.update:
        start = (network.logits if scope.target.exclusive else network.log_odds)[row]
        updated = (start - scale * maps.flat_offset - weight * maps.network_offset) @ contrast
        is_taught = network.known_labels or not scope.target.exclusive
        source = "(known labels of other rows)" if is_taught else "(other rows that lean that way)"
        parts.append(_whole(source, updated - _total(parts)))
    return _scaled(parts + _local_parts(scope, row, contrast), cooling)


def _local_parts(scope: Solution, row: int, contrast: Floats) -> list[Part]:
    """A weight speaks to a row with what the other rows taught it: the row's own echo is taken out."""
    network, posterior = scope.network, scope.posterior
    if not scope.target.exclusive:
        tag = contrast.argmax()
        network, posterior = network[tag], network.posterior_of(posterior, tag)
        contrast = np.array([-1.0, 1.0])
    own = network.local_features[[row]]
    centred = network.row_weights[row] * (own.toarray()[0] - network.design.offsets[: network.n_features])
    echo = network.n_classes * network.prior_variance * centred * (posterior.proba[row] @ contrast)
    effects = centred * (per_class(posterior.weight_mean) @ contrast - echo)
    parts = _each([scope.local_names[column] for column in own.indices], "local", own.data, effects[own.indices])
    parts = _as_one(_as_one(parts, EMBEDDING, "(rows of like meaning)"), NEIGHBOURHOOD, "(rows with like measurements)")
    return [*parts, _whole("(local features it lacks)", effects.sum() - _total(parts))]


def _placed_parts(scope: Solution, row: int, contrast: Floats) -> list[Part]:
    """A mixture's log-odds are close to linear in the point, and so fall to the measurements that make it."""
    placer: Any = scope.predictor.placer
    flat, features = scope.model.flat.linear, placer.gauge.features
    slope = contrast @ (placer.centres / placer.variance)
    if not (
        flat and scope.terms and placer.turn is None and all(p.block.startswith("numbers") for p in features.parts)
    ):
        midway = np.abs(contrast) @ placer.centres / 2
        return [_whole("(measurements)", slope @ (scope.network.mixture.points[row] - midway), "local")]
    values = features.look_up(flat.features, scope.terms.features[[row]].toarray()[0]).astype(np.float32)
    away = placer.gauge.read(values[None], placer.usual)[0] - placer.usual.mean
    share = 1 - placer.neighbours.share if placer.neighbours else 1
    return _each(features.names, "local", values, share * away * (placer.projection @ slope))


def _each(names: Iterable[str], source: str, values: Any, effects: Floats) -> list[Part]:
    return list(zip(names, repeat(source), values, effects))


def _whole(name: str, effect: Any, source: str = "scope") -> Part:
    """A part that is no single feature, and so has no value."""
    return name, source, np.nan, effect


def _total(parts: list[Part]) -> float:
    return float(sum(part[-1] for part in parts))


def _scaled(parts: list[Part], factor: float) -> list[Part]:
    return [(name, source, value, factor * effect) for name, source, value, effect in parts]


def _as_one(parts: list[Part], mark: str, name: str) -> list[Part]:
    """An embedding's coordinates, or the neighbourhoods of a row, mean nothing one by one."""
    if not (marked := [part for part in parts if mark in part[0]]):
        return parts
    return [*(part for part in parts if mark not in part[0]), _whole(name, _total(marked), marked[0][1])]
