"""What gave a row a tag, or kept it from one."""

from __future__ import annotations

from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from pp_scope.errors import InputError
from pp_scope.learning.tags.informing import rivals
from pp_scope.learning.tags.measurements import NEIGHBOURHOOD
from pp_scope.scope.explanation import BOOKKEEPING, Part, global_parts, in_a_list, local_parts
from pp_scope.scope.solution import Solution
from pp_scope.scope.tags.solution import TagSolution

_SHARE, _SHIFT = "(the tag's share)", "(the scope's shift)"
#: Reasons are given for this many of a row's tags.
_MOST_TAGS = 5


def explain_tag(scope: TagSolution, row: int, tag: Hashable | None) -> pd.DataFrame:
    """See `TagScope.explain`."""
    _check(scope, row)
    changed = (scope.proba[row] >= scope.thresholds) != (scope.flat_proba[row] >= scope.thresholds)
    place = int(np.argmax(scope.proba[row] + changed)) if tag is None else scope.position(tag)
    parts = sorted(_parts(scope, row, place), key=lambda part: -abs(float(part[3])))
    table = pd.DataFrame(parts, columns=["feature", "source", "value", "contribution"])
    name, needed = scope.classes.tolist()[place], float(logit(scope.thresholds[place]))
    table.attrs = {"tag": name, "score": float(table["contribution"].sum()), "threshold": needed}
    return table


def tag_reasons(scope: TagSolution, row: int, n: int) -> str:
    """See `TagScope.reasons`."""
    _check(scope, row)
    if not isinstance(n, int | np.integer) or n < 1:
        raise InputError(f"n must be a number of reasons, one or more; got {n!r}")
    given = np.flatnonzero(scope.proba[row] >= scope.thresholds)
    if row in scope.network.known_labels:
        return "its tags were given"
    sentences = []
    for tag in given[np.argsort(-scope.proba[row, given], kind="stable")][:_MOST_TAGS]:
        totals: dict[str, float] = {}
        for name, _, _, contribution in _parts(scope, row, tag):
            totals[name] = totals.get(name, 0.0) + float(contribution)
        ranked = sorted(totals.keys() - {*BOOKKEEPING, _SHARE, _SHIFT}, key=lambda name: (-totals[name], name))
        names = ", ".join(in_a_list(name) for name in ranked[:n] if totals[name] > 0)
        sentences.append(f"{scope.classes[tag]}: {names or 'by its share alone'}")
    return "; ".join(sentences) or "no tag reaches its threshold"


def _check(scope: TagSolution, row: int) -> None:
    if row not in range(len(scope.proba)):
        raise InputError(f"row must be a position from 0 to {len(scope.proba) - 1}; got {row!r}")


def _parts(scope: TagSolution, row: int, tag: int) -> list[Part]:
    """What the log-odds of the tag is the sum of."""
    networks, maps = scope.network, scope.predictor.calibration
    if not np.isnan(known := networks.known[row, tag]):
        return [("(known label)", "scope", np.nan, np.inf if known else -np.inf)]
    parts = global_parts(scope, row, 1.0 * (np.arange(len(networks)) == tag))
    if scope.empty is None or not scope.empty[row]:
        parts = _informed(scope, row, tag, parts)
    if not scope.predictor.local:
        return parts
    proba, echo = scope.posterior.proba[:, tag], networks.echoes[row, tag]
    alone = SimpleNamespace(network=networks[tag], posterior=scope.posterior_of(tag), local_names=scope.local_names)
    local = local_parts(cast(Solution, alone), row, np.array([-1.0, 1.0])) if networks.row_weights[row] else []
    if near := [part for part in local if part[0].startswith(NEIGHBOURHOOD)]:
        whole = "(rows with like measurements)", "local", np.nan, sum(part[3] for part in near)
        local = [whole, *(part for part in local if not part[0].startswith(NEIGHBOURHOOD))]
    if scope.predictor.update:
        taught = networks.log_odds[row, tag] - sum(part[3] for part in parts)
        parts.append(("(known labels)", "scope", np.nan, taught))
    temperature, offset = (each[0, tag] for each in maps.parts(networks.row_weights[[row]]))
    parts += [*local, (_SHARE, "scope", np.nan, temperature * offset - echo)]
    parts = [(name, source, x, effect / temperature) for name, source, x, effect in parts]
    rest = logit(scope.proba[row, tag]) - sum(part[3] for part in parts) if 0 < proba[row] < 1 else 0.0
    return [*parts, ("(higher-order terms)", "scope", np.nan, rest if np.isfinite(rest) else 0.0)]


def _informed(scope: TagSolution, row: int, tag: int, own: list[Part]) -> list[Part]:
    """The tag's own parts at their slope, and those of `Informing`. Another tag counts as it passes its rate."""
    maps, rates = scope.predictor.calibration, scope.experience.training_mix
    assert rates is not None
    informing, shift = maps.informing, np.zeros(len(rates)) + maps.shift
    proba = expit(scope.own_logits[row] + shift)
    pairs, informers = informing.pairs[:, tag], informing.informers
    together, usual = (rivals(each[None], informing.spare)[0, tag] @ informing.rivalry for each in (proba, rates))
    said: Any = zip(informers, pairs * (np.sqrt(proba) - np.sqrt(rates))[informers], strict=True)
    length = float(scope.lengths[row, 0])
    by_length = informing.by_length * (length - informing.length)
    parts: list[Part] = [(name, source, x, informing.slope * effect) for name, source, x, effect in own]
    parts += [(f"(the tag {scope.classes[other]})", "tags", proba[other], effect) for other, effect in said if effect]
    parts += [
        ("(the other tags together)", "tags", proba.sum() - proba[tag], together - usual),
        ("(length)", "global", np.expm1(length), by_length),
        (_SHARE, "global", np.nan, informing.intercept[tag] + usual + pairs @ np.sqrt(rates[informers])),
        (_SHIFT, "scope", np.nan, informing.slope * shift[tag]),
    ]
    return [part for part in parts if part[3]]
