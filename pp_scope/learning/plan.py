"""What a planner is given, the rehearsals that advise it, and the plan that it returns.

The functions on a class mix take logits of shape (K, n), since sums over the classes are then fast, and row weights
that sum to one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pp_scope.features.blocks import Block, Cached, FeatureMap, FeatureRows
from pp_scope.features.kinds import Integers, Mask
from pp_scope.learning.bends import softmax
from pp_scope.learning.flat import Flat, Linear, as_scores
from pp_scope.learning.placement import Neighbourhoods, Placer
from pp_scope.learning.space import Measurements
from pp_scope.network import Floats, Network
from pp_scope.target import Target

#: A scope of this many rows is half believed, whatever it is asked.
FEW_ROWS = 30.0
#: Stands for a share of zero, which no finite offset gives.
_NO_SHARE = 1e-9
#: Keeps Newton's step finite where all rows are certain.
_DAMPING = 0.02
#: A search for offsets has settled once it moves no probability by more than this.
SETTLED = 5e-3
#: The kinds of rehearsal that stand for an ordinary scope. Together they have two thirds of the prior probability.
WHOLE = ("whole", "moved")
#: Those that stand for rows of several scopes.
POOLED = ("familiar", "pooled")
#: Those whose error is mostly that of the classes that they happen to hold.
PARTIAL = ("one class", "few classes")
#: Likeness is Student's t with this many degrees of freedom, since a new scope is often beyond the few that were tried.
_FREEDOM = 4.0
#: A way's gain must pass this many standard errors, as in the usual rule for choosing by cross-validation.
_STANDARD_ERRORS = 1
#: Losses under about this cannot be told apart.
_FLOOR = 0.03
#: Each held-out scope multiplies a way's probability by its loss to minus this power.
_EVIDENCE = 40.0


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
class Evidence:
    """One scope, real or rehearsed. ``logits`` come from ``flat``, or from an untried model if ``from_base``.

    That model may have given hard ``answers``: class positions, with −1 for none, of which the user says that
    ``base_accuracy`` are right. ``unanswered`` marks the rows about which it said nothing. ``known`` maps rows to
    classes, of which the last few may be ``added`` by those labels; for tags, ``known_tags`` is a matrix with NaN.
    Rows that are set ``aside`` stay outside the network. ``edited`` says that the user will change it.
    """

    settings: Settings
    target: Target
    flat: Flat
    measurements: Measurements | None
    rows: FeatureRows
    logits: Floats  # (n, K)
    from_base: bool = False
    known: Mapping[int, int] = field(default_factory=dict)
    known_tags: Floats | None = None
    added: int = 0
    class_mix: Floats | None = None
    answers: Integers | None = None
    base_accuracy: float | None = None
    unanswered: Mask | None = None
    aside: Mask | bool = False
    edited: bool = False

    @property
    def informed(self) -> bool:
        """Whether the user gave evidence or a setting of their own, which the default then does not overrule."""
        given = self.class_mix, self.settings.strength, self.base_accuracy, self.known_tags
        return self.edited or self.settings.zero_shot or bool(self.known) or any(each is not None for each in given)

    @property
    def class_offset(self) -> Floats | float:
        """What the user's class weights added to the logits."""
        return 0.0 if self.from_base else self.flat.class_offset


@dataclass(frozen=True)
class Advice:
    """How like each rehearsal a scope is, and the probability that each way is the best for it. Both sum to one.

    ``signs`` are the scope's. The first of any planner's grows as the scope gets harder, and the second is how far the
    flat model's class mix is from the usual one.
    """

    likeness: Floats
    weights: Floats
    signs: Floats = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True)
class Rehearsals(Cached):
    """What came of adapting held-out training rows in each of the ``ways``. Each rehearsal is a row of the table.

    Attributes
    ----------
    ways, priors
        (C, settings) and (C,). If there are several, the first does nothing.
    temperatures, misnamed
        For each way, the temperature and the share of stray probability that calibrated it on whole scopes.
    unit, scopes
        What was held out: "scopes", "windows" or "rows", or None; and how many. "classes" means that every training
        scope had a class of its own, so that nothing shows how scopes differ.
    kinds, sizes, signs
        How each rehearsal was cut, its rows, and what could be seen of it without labels.
    losses, errors, doubts
        (R, C): half the Brier score, by which ways are compared; the error; and the error that the probabilities
        promised.
    limits
        The greatest `strangeness` and novelty of any rehearsal.
    passages, departure
        Whether any held-out scope repeated a passage of its own, such as a form's headings; and how far the flat
        model's class mix was from the usual one in any whole scope.
    """

    ways: Floats
    priors: Floats
    temperatures: Floats
    misnamed: Floats
    unit: str | None = None
    scopes: int = 0
    kinds: NDArray[np.str_] = field(default_factory=lambda: np.zeros(0, str))
    sizes: Floats = field(default_factory=lambda: np.zeros(0))
    signs: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    losses: Floats = field(default_factory=lambda: np.zeros((0, 1)))
    errors: Floats = field(default_factory=lambda: np.zeros((0, 1)))
    doubts: Floats = field(default_factory=lambda: np.zeros((0, 1)))
    limits: Floats | None = None
    passages: bool = False
    departure: float = 0.0

    @classmethod
    def untried(cls, way: tuple[float, ...]) -> Rehearsals:
        """With no table, this is the only way."""
        return cls(np.array([way], float), np.ones(1), np.ones(1), np.zeros(1))

    def advise(self, signs: Floats, blends: bool, among: Floats | float = 1.0) -> Advice:
        """For a scope with these signs, by the rehearsals that ``among`` marks.

        A way's regret is the log of its loss over that of doing nothing, averaged by likeness, plus its standard error.
        Unless the planner ``blends``, the likeliest way gets all the weight.
        So does the first, if it is likelier than all the others.
        """
        if not len(self.kinds):
            return Advice(self.sizes, self.priors)
        shared = min(len(signs), self.signs.shape[1])
        distances = (((self.signs[:, :shared] - signs[:shared]) / self._scales[:shared]) ** 2).sum(axis=1)
        likeness = among * self._priors * (1 + distances / _FREEDOM) ** (-(_FREEDOM + shared) / 2)
        likeness /= likeness.sum() + np.finfo(float).tiny
        # Beside moves that we made up, the rows as they really are always have a say.
        real = self.kinds == "whole"
        counted = (2 * likeness + real / real.sum()) / 3 if self.unit == "rows" else likeness
        evidence = _EVIDENCE * max(self.scopes, 1) * (counted @ self._trust)
        mean = counted @ self._regrets
        error = np.sqrt(counted @ (self._regrets - mean) ** 2 * (counted @ counted))
        weights = probabilities(log_proba(self.priors) - evidence * (mean + _STANDARD_ERRORS * error))
        weights = weights if blends and 2 * weights[0] < 1 else np.eye(len(weights))[weights.argmax()]
        return Advice(likeness, weights, signs)

    def way(self, advice: Advice) -> tuple[Floats, float, float]:
        """The settings that it advises, their temperature and their share of stray probability."""
        weights = advice.weights
        return weights @ self.ways, float(weights @ self.temperatures), float(weights @ self.misnamed)

    @cached_property
    def whole(self) -> NDArray[np.bool_]:
        """The rehearsals of ordinary scopes."""
        return np.isin(self.kinds, WHOLE)

    @cached_property
    def _trust(self) -> Floats:
        return self.sizes / (self.sizes + FEW_ROWS)

    @cached_property
    def _priors(self) -> Floats:
        return (1 + self.whole) * self._trust / np.bincount(self.whole)[self.whole * 1]

    @cached_property
    def _scales(self) -> Floats:
        """How far apart each sign lies in two rehearsals of one kind."""
        same = self.kinds[:, None] == self.kinds
        away = self.signs - same @ self.signs / same.sum(axis=1, keepdims=True)
        return np.sqrt(2 * (away**2).sum(axis=0) / max(len(away) - len(set(self.kinds)), 1)) + 1e-4

    @cached_property
    def _regrets(self) -> Floats:
        return np.log((self.losses + _FLOOR) / (self.losses[:, :1] + _FLOOR))


@dataclass(frozen=True)
class Calibration:
    """For a row that is wholly in the network, with flat logits x:

        global logits   = scale · (x + flat_offset) + network_offset
        reported logits = (log(marginals) + evening) / temperature + final_offset

    A row outside it keeps only the flat and the final offset, so it stays flat, and a near-copy lies between.
    ``final_offset`` holds the user's class weights and class mix. ``floor`` bounds x under its row's largest.
    Each tag has a temperature and an ``evening`` of its own, which restore its spread and its share.
    One of a mixture's clusters may be misnamed, so its probabilities p become (1 − Σ blend) · p + ``blend``.
    The logits may be of any array library, so that these lines also build the ONNX graph.
    """

    flat_offset: Floats | float = 0.0
    scale: float = 1.0
    network_offset: Floats | float = 0.0
    temperature: Floats | float = 1.0
    final_offset: Floats | float = 0.0
    floor: float | None = None
    blend: Floats | None = None
    evening: Floats | float = 0.0

    def floored(self, logits: Any, row_weights: Floats) -> Any:
        """Logits of which none is further than ``floor`` under the largest of its row."""
        if self.floor is None:
            return logits
        floors = logits.max(axis=1, keepdims=True) + np.where(row_weights > 0, self.floor, -np.inf)[:, None]
        return logits.__array_namespace__().maximum(logits, floors)

    def before(self, logits: Floats, row_weights: Floats) -> Floats:
        """The network's global logits."""
        scaled = (self.floored(logits, row_weights) + self.flat_offset) * self.scales(row_weights)
        return scaled + row_weights[:, None] * self.network_offset

    def after(self, logits: Floats, row_weights: Floats) -> Floats:
        """The logits that are reported."""
        logits = logits / self.temperatures(row_weights) + self.offsets(row_weights)
        if self.blend is None:
            return logits
        blends = np.outer(row_weights > 0, self.blend)
        return log_proba((1 - blends.sum(axis=1, keepdims=True)) * softmax(logits, axis=1) + blends)

    def scales(self, row_weights: Floats) -> Floats:
        """Each row's factor before the network, (n, 1)."""
        return np.where(row_weights[:, None] > 0, self.scale, 1.0)

    def temperatures(self, row_weights: Floats) -> Floats:
        """Each row's divisor after it, (n, 1), or (n, T) for tags."""
        inside = np.minimum(row_weights, 1.0)[:, None]
        return inside * self.temperature + (1.0 - inside) * self.scales(row_weights)

    def offsets(self, row_weights: Floats) -> Floats:
        """What is added to each row after that division."""
        return self.final_offset + np.minimum(row_weights, 1.0)[:, None] * self.evening / self.temperature


@dataclass(frozen=True)
class Plan:
    """A scope's network, and how it was built, so that further rows can be scored in the same way.

    The rows are first moved by ``shift``. The network's global logits are then ``calibration.before`` of their flat
    logits plus ``update.logits(rows)``, and its local features are ``local.transform(rows)``, which may include
    ``neighbourhoods``. With a ``placer`` it has a mixture, and the placer's scores stand in for the flat logits.
    ``account`` says what is done, in words. With ``back_off``, a reason, flat probabilities are reported instead.
    """

    network: Any  # a Network, or for tags one for each
    account: str
    local: FeatureMap = field(default_factory=FeatureMap)
    calibration: Calibration = field(default_factory=Calibration)
    update: Linear | None = None
    shift: dict[str, Floats] = field(default_factory=dict)
    placer: Placer | None = None
    neighbourhoods: Neighbourhoods | None = None
    back_off: str | None = None


class Planner:
    """One scope, and the ways in which it could be adapted. A *way* is a few numbers, and the first does nothing.

    `fit` asks for the `forecast` of every way on held-out scopes. `adapt` asks for the `plan` of the way that the
    rehearsals with the most similar `signs` advise.
    """

    #: The ways that are rehearsed, with their prior probabilities. With no rehearsal, the likeliest is taken.
    ways: Mapping[tuple[float, ...], float] = {(): 1.0}
    #: Whether the mean of some ways is a way too. If not, the best is taken.
    blends = True
    novelty: float | None = None
    passage: tuple[str, int] | None = None

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence

    @property
    def signs(self) -> Floats:
        """What can be seen of the scope without labels, and tells which rehearsals it is like."""
        return np.zeros(0)

    def forecast(self, way: Floats) -> tuple[Floats, bool]:
        """The logits that this way would give, by a quick approximation; and whether they need a temperature."""
        return self.evidence.logits, False

    def plan(self, way: Floats, temperature: float, doubt: float) -> Plan:
        """The network for this way. ``doubt`` is the chance that a row's cluster is misnamed."""
        return self.alone("the model was asked not to adapt")

    def revised(self, plan: Plan, marginals: Floats) -> Plan | None:
        """Another plan to solve instead, if the log of this one's marginals shows that it went wrong."""
        return None

    def calibration(self, plan: Plan, marginals: Floats) -> Calibration:
        """With what only the marginals can settle: the offset that gives the user's class mix, if there is one."""
        found = plan.calibration
        tempered = marginals / found.temperatures(plan.network.row_weights)
        return replace(found, final_offset=found.final_offset + offset_to_given_mix(tempered, self.evidence.class_mix))

    def alone(self, reason: str, update: Linear | None = None) -> Plan:
        """Each row by itself. Unless the user gave evidence of their own, the scope backs off for this ``reason``."""
        evidence, maps = self.evidence, self.unadapted()
        logits = evidence.logits + update.logits(evidence.rows) if update else evidence.logits
        network = Network(as_scores(logits + maps.flat_offset), np.zeros((len(logits), 0)), known_labels=evidence.known)
        wanted = evidence.informed or update or evidence.settings.preset == "flat"
        account = f"Each row was predicted by itself, since {reason}."
        return Plan(network, account, calibration=maps, update=update, back_off=None if wanted else reason)

    def unadapted(self) -> Calibration:
        """The user's class mix goes into the network, and their class weights come after it."""
        evidence, weighted = self.evidence, self.evidence.class_offset
        return Calibration(
            offset_to_given_mix(evidence.logits - weighted, evidence.class_mix) - weighted, final_offset=weighted
        )


#: Why a scope stays flat.
ADVISED_AGAINST = "held-out rows like these were predicted as well or better without adapting"
NOTHING_SHARED = "no two rows share a local feature"


def is_named(block: Block, named: Sequence[str | int]) -> Mask:
    """The features of ``local_columns``. Each answers to its name, with or without its prefix, and to its column's."""
    if block.kind in ("embedding", "pairs", "marks"):
        return np.zeros(len(block.names), bool)
    bare = [name.removeprefix(block.prefix) if isinstance(name, str) else name for name in named]
    return block.names.isin(bare) | (bool(block.prefix) and block.prefix[:-1] in named)


#: The softmax over the classes.
probabilities = partial(softmax, axis=0)


def spread(logits: Floats, weights: Floats) -> float:
    """The root mean square of the logits, without what all rows share or all classes share."""
    centred = logits - (logits @ weights)[:, None]
    centred -= centred.sum(axis=0) / len(logits)
    return float(np.sqrt(np.einsum("kn,kn->n", centred, centred) @ weights / len(logits)))


def offset_to_mix(
    logits: Floats,
    weights: Floats,
    mix: Floats,
    *,
    slack: float = 0.0,
    start: Floats | None = None,
    steps: int = 200,
    tolerance: float = SETTLED,
) -> Floats:
    """The offset b under which the mean probabilities are in proportion to mix · exp(−slack · b).

    With no slack they are ``mix`` itself. With some, logits that would have to move far stay short of it.
    """
    offset = np.zeros(len(logits)) if start is None else start
    wanted = np.log(mix + _NO_SHARE)
    own = (1 + slack + _DAMPING) * np.eye(len(logits))
    for _ in range(steps):
        proba = probabilities(logits + offset[:, None])
        found = proba @ weights + _NO_SHARE
        jacobian = own - (proba * weights) @ proba.T / found[:, None]
        step = np.linalg.solve(jacobian, wanted - np.log(found) - slack * offset)
        step -= step.mean()
        offset = offset + step / max(1.0, np.abs(step).max() / 2)
        if np.abs(step * np.sqrt(np.maximum(found, mix))).max() < tolerance:
            break
    return offset


def offset_to_given_mix(logits: Floats, mix: Floats | None) -> Floats | float:
    """The offset under which the mean probabilities of (n, K) logits are the user's ``mix``, if there is one."""
    return 0.0 if mix is None else offset_to_mix(logits.T, np.full(len(logits), 1 / len(logits)), mix, tolerance=1e-7)


def departure(mix: Floats, usual: Floats) -> float:
    """The distance between two class mixes. It is 1 from equal classes to a single one."""
    return float(np.sqrt((mix - usual) @ (mix - usual) * len(mix) / max(len(mix) - 1, 1)))


def free_weights(network: Network) -> Floats:
    """The rows' weights, with none on a known label. They sum to one, unless all are zero."""
    weights = network.row_weights.copy()
    weights[list(network.known_labels)] = 0.0
    return weights / (weights.sum() or 1.0)


def log_proba(proba: Any) -> Any:
    """Finite even where a probability is zero."""
    xp = proba.__array_namespace__()
    return xp.log(xp.maximum(proba, np.finfo(float).tiny))
