"""What a preset is: a way to learn from training rows, and then to build a scope's Network.

A recipe is a frozen dataclass of plain values, arrays and other such dataclasses, so that it can be saved
(see `pp_scope.storage.records`). Its module imports neither JAX nor scikit-learn until it fits or plans.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.blocks import Block, FeatureRows
from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.weighting import FeatureMap
from pp_scope.io.progress import Progress, silent
from pp_scope.learning.calibration import Calibration, offset_to_given_mix
from pp_scope.learning.linear import Linear, as_scores
from pp_scope.learning.placement import Placer
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats, Network


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters of the same names."""

    preset: str = "auto"
    strength: float | None = None
    local_columns: Sequence[str | int] | None = None
    C: float | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    zero_shot: bool = False
    estimator: Any = None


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
    ``edited`` says that the user will change the network.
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
    edited: bool = False

    @property
    def informed(self) -> bool:
        """Whether the user gave evidence or a setting of their own, which the default then does not overrule."""
        given = self.class_mix, self.settings.strength, self.base_accuracy
        told = self.edited or self.settings.zero_shot or bool(self.known_labels)
        return told or any(each is not None for each in given)


@dataclass(frozen=True)
class Plan:
    """A scope's network, and how it was built, so that further rows can be scored in the same way.

    The network's global logits are ``calibration.before`` of ``evidence.logits + update.logits(rows)``, and its
    local features are ``local.transform(rows)``. The logits reported are ``calibration.after`` of its marginals',
    once `Calibration.fitted` has brought them within ``spread``. With ``back_off``, a reason, flat probabilities are
    reported instead. ``check`` sees the log of the marginals, and may return another plan to take this one's place.
    ``novelty`` and ``passage`` (its text and rows) are for the scope's health. With a ``placer``, the network has a
    mixture, the placer's scores stand in for the flat logits, and ``temper`` completes the calibration.
    """

    network: Network
    local: FeatureMap = field(default_factory=FeatureMap)
    calibration: Calibration = field(default_factory=Calibration)
    update: Linear | None = None
    back_off: str | None = None
    spread: float | None = None
    check: Callable[[Floats], Plan | None] | None = None
    novelty: float | None = None
    passage: tuple[str, int] | None = None
    placer: Placer | None = None
    temper: Callable[[Calibration, Floats], Calibration] | None = None


def uncoupled_plan(evidence: Evidence, class_offset: Floats | float, update: Linear | None = None) -> Plan:
    """Each row alone. ``class_offset`` is what the user's class weights added to the flat logits."""
    logits = evidence.logits + update.logits(evidence.rows) if update else evidence.logits
    offset = offset_to_given_mix(evidence.logits - class_offset, evidence.class_mix) - class_offset
    network = Network(as_scores(logits + offset), np.zeros((len(logits), 0)), known_labels=evidence.known_labels)
    return Plan(network, calibration=Calibration(flat_offset=offset, final_offset=class_offset), update=update)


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

    @property
    def rules(self) -> Rules:
        """The numbers by which it adapts."""

    def expand(self, rows: FeatureRows) -> FeatureRows:
        """Add the blocks that this recipe derives from the texts. Each batch passes through here once."""

    def plan(self, evidence: Evidence) -> Plan:
        """The scope's network."""


def check_options(settings: Settings, known: Sequence[str]) -> None:
    for name in settings.options:
        if name not in known:
            takes = f"its options are {', '.join(known)}" if known else "it has none"
            raise InputError(f"the preset {settings.preset!r} has no option {name!r}; {takes}")


def is_named(block: Block, named: Sequence[str | int]) -> Mask:
    """The features of ``local_columns``. Each answers to its name, with or without its prefix, and to its column's."""
    if block.kind in ("embedding", "pairs", "marks"):
        return np.zeros(len(block.names), bool)
    bare = [name.removeprefix(block.prefix) if isinstance(name, str) else name for name in named]
    return block.names.isin(bare) | (bool(block.prefix) and block.prefix[:-1] in named)
