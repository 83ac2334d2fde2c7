"""Tags on measurements: a scope's shift is taken out of the logits, and its rows are coupled to their neighbours."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from pp_scope.features.blocks import Block, FeatureRows, count
from pp_scope.features.gauge import Readings, Values
from pp_scope.features.weighting import FeatureMap, Weighting
from pp_scope.learning.placement import nearest
from pp_scope.learning.rules import Rules
from pp_scope.learning.tags.flat import HeldOut
from pp_scope.learning.tags.informing import CERTAIN, Informing, learn_informing
from pp_scope.network import Floats

NEIGHBOURHOOD = "(neighbourhood"
#: What a tag adds to the logits is shrunk by this many rows.
_PRIOR_ROWS = 3.0


@dataclass(frozen=True)
class Drift:
    """With no shift, a row's own logits are about ``origin + its tags @ effects``. ``informing`` is for such logits.

    A scope's mean logits move with the shares of its tags too, so only what those do not explain is a shift.
    """

    origin: Floats  # (T,)
    effects: Floats  # (T, T)
    informing: Informing

    @classmethod
    def learn(cls, held: HeldOut, rates: Floats, macro_weight: float) -> Drift:
        """By least squares within the held-out scopes, whose shifts their true tags then give away."""
        said = held.truth.weights > 0
        tags, logits = np.where(said, held.truth.values, rates), held.logits.clip(-CERTAIN, CERTAIN)
        within = np.vstack([tags[part] - tags[part].mean(axis=0) for part in held.parts()])
        effects = np.linalg.solve(within.T @ within + _PRIOR_ROWS * np.eye(len(rates)), within.T @ logits)
        origin = (rest := logits - tags @ effects).mean(axis=0)
        still = np.vstack([logits[part] + origin - rest[part].mean(axis=0) for part in held.parts()])
        return cls(origin, effects, learn_informing(held._replace(logits=still), rates, macro_weight))

    def shift(self, own: Floats, lengths: Floats, weights: Floats, rules: Rules) -> Floats:
        """What to add to a scope's own logits."""
        n, shares = weights.sum(), weights @ expit(self.informing.logits(own, lengths))
        return (n * self.origin + shares @ self.effects - weights @ own.clip(-CERTAIN, CERTAIN)) / (n + rules.few_rows)


@dataclass(frozen=True)
class Neighbourhoods:
    """A sparse local feature for each of some rows of a scope, which a row holds if that is among its nearest."""

    measurements: FeatureMap
    landmarks: Values
    count: int

    @classmethod
    def of(cls, rows: FeatureRows, rules: Rules) -> Neighbourhoods | None:
        """None where there are too few rows, or words or vectors to couple them instead."""
        numbers = {key: block for key, block in rows.blocks.items() if block.kind != "categories"}
        if {block.kind for block in numbers.values()} != {"numbers"}:
            return None
        features = FeatureMap(tuple(Weighting(key, b.names, np.ones(len(b.names))) for key, b in numbers.items()))
        readings = Readings.of(rows, features)
        landmarks = np.nan_to_num(readings.dense(readings.sample(rules.landmarks)))
        near = min(rules.tag_neighbours, len(landmarks) // rules.tag_neighbours)
        return cls(features, landmarks, near) if near > 1 else None

    def added(self, rows: FeatureRows) -> FeatureRows:
        """The rows with a block of these features."""
        readings = Readings.of(rows, self.measurements)
        found = np.vstack([nearest(np.nan_to_num(part), self.landmarks, self.count) for _, part in readings.chunks()])
        starts = self.count * np.append(0, np.cumsum(readings.present))
        values = count(found[readings.present].ravel(), starts, len(self.landmarks))
        names = pd.Index([f"{NEIGHBOURHOOD} {number})" for number in range(len(self.landmarks))], dtype=object)
        return rows.with_blocks({NEIGHBOURHOOD: Block("amounts", values, names)})
