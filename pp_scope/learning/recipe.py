"""What a preset is: a way to learn from training rows, and then to build a scope's Network.

A recipe is a frozen dataclass of plain values, arrays and other such dataclasses, so that it can be saved
(see `pp_scope.storage.format_2`). Its module imports neither JAX nor scikit-learn until it fits or plans.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.weighting import FeatureMap
from pp_scope.io.progress import Progress, silent
from pp_scope.learning.calibration import Calibration, Goal
from pp_scope.learning.linear import Linear
from pp_scope.network import Floats, Network


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters of the same names."""

    preset: str = "auto"
    strength: float | None = None
    local_columns: Sequence[str | int] | None = None
    C: float | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Training:
    """Labels are class positions. Scopes are small integers, with −1 for a blank id.

    ``times`` are numbers that order the rows (dates as seconds), with NaN for a blank. Every ``sample_weight`` is
    positive, since rows of no weight are left out. ``class_weight`` has an entry for each class.
    """

    settings: Settings
    rows: FeatureRows
    labels: Integers
    n_classes: int
    scopes: Integers | None = None
    validation: tuple[FeatureRows, Integers] | None = None
    sample_weight: Floats | None = None
    class_weight: Floats | None = None
    times: Floats | None = None
    progress: Progress = silent

    @property
    def weights(self) -> Floats:
        """Each row's own weight times that of its class."""
        own = np.ones(len(self.labels)) if self.sample_weight is None else self.sample_weight
        return own if self.class_weight is None else own * self.class_weight[self.labels]


@dataclass(frozen=True)
class Evidence:
    """One new scope. ``logits`` come from the flat model, or from the user's own if ``from_base``.

    That model may have given hard ``answers``: class positions, with −1 for none, of which the user says that
    ``base_accuracy`` are right. ``unanswered`` marks the rows about which it said nothing, in whatever form it spoke.
    """

    settings: Settings
    rows: FeatureRows
    logits: Floats  # (n, K)
    from_base: bool = False
    known_labels: Mapping[int, int] = field(default_factory=dict)
    class_mix: Floats | None = None
    answers: Integers | None = None
    base_accuracy: float | None = None
    unanswered: Mask | None = None


@dataclass(frozen=True)
class Plan:
    """A scope's network, and how it was built, so that further rows can be scored in the same way.

    The network's global logits are ``calibration.before`` of ``evidence.logits + update.logits(rows)``, and its
    local features are ``local.transform(rows)``. The logits reported are ``calibration.after`` of its marginals'.
    With a ``goal``, those last steps are fitted once the marginals are known. With ``back_off``, a reason, flat
    probabilities are reported instead. ``novelty`` and ``passage`` (its text and rows) are for the scope's health.
    """

    network: Network
    local: FeatureMap = field(default_factory=FeatureMap)
    calibration: Calibration = field(default_factory=Calibration)
    update: Linear | None = None
    back_off: str | None = None
    goal: Goal | None = None
    novelty: float | None = None
    passage: tuple[str, int] | None = None


class Recipe(Protocol):
    @property
    def flat(self) -> Linear | None:
        """γ, or None where the user's own classifier stands in for it."""

    @property
    def row_counts(self) -> Integers:
        """The number of training rows that held each of ``flat``'s features."""

    @property
    def validation(self) -> dict[str, Any] | None:
        """What fitting found on held-out rows, fit for JSON."""

    def expand(self, rows: FeatureRows) -> FeatureRows:
        """Add the blocks that this recipe derives from the texts. Each batch passes through here once."""

    def plan(self, evidence: Evidence) -> Plan:
        """The scope's network."""


def check_options(settings: Settings, known: Sequence[str]) -> None:
    for name in settings.options:
        if name not in known:
            takes = f"its options are {', '.join(known)}" if known else "it has none"
            raise InputError(f"the preset {settings.preset!r} has no option {name!r}; {takes}")
