"""What a preset is: a way to learn from training rows, and then to build a scope's Network.

A recipe is a frozen dataclass of plain values, arrays and other such dataclasses, so that it can be saved
(see `pp_scope.storage.archive`). Its module imports neither JAX nor scikit-learn until it fits or plans.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.weighting import FeatureMap
from pp_scope.inference import Posterior
from pp_scope.learning.calibration import Calibration
from pp_scope.learning.linear import Linear
from pp_scope.network import Floats, Network

#: Each preset's module in this package, which has ``fit(training: Training) -> Recipe``.
PRESETS = {
    "auto": "default.auto",
    "flat": "default.auto",
    "paper-flat": "paper.presets",
    "paper-flat-global": "paper.presets",
    "unseen": "paper.presets",
    "unseen-fc": "paper.presets",
    "context": "paper.presets",
}


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters of the same names."""

    preset: str = "auto"
    strength: float | None = None
    local_columns: Sequence[Any] | None = None
    embeddings: str | None = None
    C: float | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Training:
    """Labels are class positions, and scopes are small integers."""

    settings: Settings
    rows: FeatureRows
    labels: Any
    n_classes: int
    scopes: Any | None = None
    validation: tuple[FeatureRows, Any] | None = None


@dataclass(frozen=True)
class Evidence:
    """One new scope. ``logits`` come from the flat model, or from the user's own if ``from_base``."""

    settings: Settings
    rows: FeatureRows
    logits: Floats  # (n, K)
    from_base: bool = False
    known_labels: Mapping[int, int] = field(default_factory=dict)
    class_mix: Floats | None = None


@dataclass(frozen=True)
class Plan:
    """A scope's network, and how it was built, so that further rows can be scored in the same way.

    The network's global logits are ``calibration.before`` of ``evidence.logits + update.logits(rows)``, and its
    local features are ``local.transform(rows)``. The logits reported are ``calibration.after`` of its marginals'.
    With ``back_off``, a reason, flat probabilities are reported instead. A recipe that ran EP on this very
    network passes the ``posterior`` on.
    """

    network: Network
    local: FeatureMap = field(default_factory=FeatureMap)
    calibration: Calibration = field(default_factory=Calibration)
    update: Linear | None = None
    back_off: str | None = None
    posterior: Posterior | None = None


class Recipe(Protocol):
    @property
    def flat(self) -> Linear | None:
        """γ, or None where the user's own classifier stands in for it."""

    @property
    def row_counts(self) -> Any:
        """The number of training rows that held each of ``flat``'s features."""

    def expand(self, rows: FeatureRows) -> FeatureRows:
        """Add the blocks that this recipe derives from the texts. Each batch passes through here once."""

    def plan(self, evidence: Evidence) -> Plan: ...


def fit_recipe(training: Training) -> Recipe:
    recipe: Recipe = import_module(f"pp_scope.learning.{PRESETS[training.settings.preset]}").fit(training)
    return recipe


def check_options(settings: Settings, known: Sequence[str]) -> None:
    for name in settings.options:
        if name not in known:
            takes = f"its options are {', '.join(known)}" if known else "it has none"
            raise InputError(f"the preset {settings.preset!r} has no option {name!r}; {takes}")
