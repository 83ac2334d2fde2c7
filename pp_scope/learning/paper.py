"""The models of Taskar, Wong and Koller (2003), as printed: no centring, scope intercept or calibration."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.features.blocks import Block, FeatureMap, Weighting
from pp_scope.features.meta import PREFIX, as_pages, source
from pp_scope.inference import solve
from pp_scope.learning.flat import Flat, Linear, as_scores
from pp_scope.learning.means import PriorMeans, fit_means
from pp_scope.learning.plan import Evidence, Plan, Planner, Settings, is_named, log_proba
from pp_scope.learning.regression import penalty
from pp_scope.learning.training import Training
from pp_scope.network import Floats, Network
from pp_scope.target import Target

DEFAULT_C = 1000.0
C_GRID = np.logspace(-2, 5, 8)
#: With no validation scope, the variance gives each scope this ρ: half of the least at which it can collapse.
DEFAULT_STRENGTH = 1 / 2
#: The variances tried are those that give the validation scope these ρ, whatever the scale of the features.
STRENGTH_GRID = (0.0, *2.0 ** np.arange(-3, 3))
_SEARCH_SWEEPS = 200

_FLAT = ("frequency", "norm", "html")
_UNSEEN = (*_FLAT, "max_train_rows", "min_scope_rows", "variance")
_TAKES = {
    "paper-flat": _FLAT,
    "paper-flat-global": (*_FLAT, "min_train_rows"),
    "unseen": _UNSEEN,
    "unseen-fc": _UNSEEN,
    "context": (*_UNSEEN, "meta_features"),
}
_CHOICES = {"frequency": ("log", "count", "binary"), "norm": ("length", "sum", "none"), "html": (False, True)}
#: The kind and the least value of each option that is a number.
_NUMBERS = {
    "min_train_rows": (Integral, 1),
    "max_train_rows": (Integral, 0),
    "min_scope_rows": (Integral, 1),
    "variance": (Real, 0),
}


@dataclass(frozen=True)
class PaperOptions:
    """A feature is local if at most ``max_train_rows`` training rows and at least ``min_scope_rows`` of the
    scope's hold it. ``variance`` is α for Unseen, and β for the others."""

    frequency: Literal["count", "log", "binary"] = "log"
    norm: Literal["length", "sum", "none"] = "length"
    html: bool = False
    min_train_rows: int = 9
    max_train_rows: int = 2
    min_scope_rows: int = 2
    variance: float | None = None
    meta_features: tuple[Any, ...] = ("context",)


def check_options(settings: Settings) -> PaperOptions:
    """Refuse the ``options`` that the preset does not have, and values that they cannot take."""
    known, given = _TAKES.get(settings.preset, ()), dict(settings.options)
    for name, value in given.items():
        if name not in known:
            raise InputError(
                f"the preset {settings.preset!r} has no option {name!r}; it has {', '.join(known) or 'none'}"
            )
        if name in _CHOICES:
            valid, wanted = value in _CHOICES[name], f"one of {str(_CHOICES[name])[1:-1]}"
        elif name in _NUMBERS:
            kind, least = _NUMBERS[name]
            valid = least <= float(value) < np.inf if isinstance(value, kind) else (name, value) == ("variance", None)
            wanted = f"a {'whole ' * (kind is Integral)}number, {least} or more"
        elif valid := isinstance(value, list | tuple) and bool([source(entry) for entry in value]):
            given[name] = tuple(value)
        else:
            wanted = "a list that is not empty"
        if not valid:
            raise InputError(f"the option {name!r} must be {wanted}; got {value!r}")
    return PaperOptions(**given)


@dataclass(frozen=True)
class Paper:
    """``C`` and ``variance`` (α or β; None for the default strength) are as given, or as validation chose."""

    preset: str
    options: PaperOptions
    C: float
    variance: float | None = None
    means: PriorMeans | None = None


class PaperPlanner(Planner):
    """There is one way, and nothing is rehearsed."""

    def __init__(self, evidence: Evidence, paper: Paper) -> None:
        self.evidence, self.paper = evidence, paper

    def plan(self, way: Floats, temperature: float, doubt: float) -> Plan:
        paper, strength = self.paper, self.evidence.settings.strength
        if self.evidence.class_mix is not None:
            raise InputError(f"the preset {paper.preset!r} cannot use class_mix; the preset 'auto' can")
        if paper.preset.startswith("paper-flat") or strength == 0:
            return replace(super().plan(way, temperature, doubt), back_off=None)
        plan = self.unit_plan()
        if strength is None and paper.variance is not None:
            network = plan.network.replace(prior_variance=paper.variance * plan.network.prior_variance)
        else:
            network = plan.network.with_strength(strength or DEFAULT_STRENGTH)
        return replace(plan, network=network)

    def unit_plan(self) -> Plan:
        """The scope's network with α = 1, or β = 1."""
        evidence, paper, linear = self.evidence, self.paper, self.evidence.flat.linear
        assert linear is not None
        rows, logits, update, local = evidence.rows, evidence.logits, None, self._local_features(linear)
        features = local.transform(rows)
        if not evidence.from_base:
            # A local feature's λ stands in place of whatever γ a few training rows gave it.
            trained = local.look_up(linear.features, linear.weights)
            update, logits = Linear(local, -trained, np.zeros(logits.shape[1])), logits - features @ trained
        network = Network(
            as_scores(logits),
            features,
            as_scores(paper.means.predict(rows, local)) if paper.means else 0.0,
            1.0 if paper.preset == "unseen" else 1 / np.bincount(features.indices, minlength=len(local)),
            known_labels=evidence.known,
        )
        return Plan(
            network, "The weights of the scope's new words were inferred with its labels.", local, update=update
        )

    def _local_features(self, linear: Linear) -> FeatureMap:
        """Section 4's rule: rare in training, and frequent in the scope. Named features need not be rare."""
        parts, options, named = [], self.paper.options, self.evidence.settings.local_columns
        for key, block in self.evidence.rows.blocks.items():
            if named is None:
                every = FeatureMap((_weighting(key, block, slice(None), options),))
                rare = every.look_up(linear.features, self.evidence.flat.row_counts) <= options.max_train_rows
                wanted = rare & (block.kind != "numbers")
            else:
                wanted = is_named(block, named)
            if (chosen := wanted & (block.row_counts >= options.min_scope_rows)).any():
                parts.append(_weighting(key, block, chosen, options))
        return FeatureMap(tuple(parts))


def fit_paper(training: Training, target: Target) -> tuple[Flat, Paper]:
    """γ, and what else the preset learns."""
    settings, options = training.settings, check_options(training.settings)
    if any(block.kind == "embedding" for block in training.rows.blocks.values()):
        raise InputError(f"the preset {settings.preset!r} cannot use embeddings; the preset 'auto' can")
    if not training.rows.texts and (options.html or settings.preset == "context"):
        user = "the option 'html'" if options.html else "the preset 'context'"
        raise InputError(f"{user} needs texts, but X has none")
    if options.html:
        validation = training.validation and (as_pages(training.validation[0]), training.validation[1])
        training = replace(training, rows=as_pages(training.rows), validation=validation)

    flat, C = _fit_flat(training, options)
    assert flat.linear is not None
    means = fit_means(options.meta_features, training.rows, flat.linear) if settings.preset == "context" else None
    paper = Paper(settings.preset, options, C, options.variance, means)
    is_fixed = options.variance is not None or settings.strength is not None
    if training.validation is None or is_fixed or settings.preset.startswith("paper-flat"):
        return flat, paper
    rows, labels = training.validation
    network = (
        PaperPlanner(Evidence(settings, target, flat, None, rows, flat.linear.logits(rows)), paper).unit_plan().network
    )
    return flat, replace(paper, variance=_choose_variance(network, labels))


def _fit_flat(training: Training, options: PaperOptions) -> tuple[Flat, float]:
    """γ of section 3.1, and its C. Eq. 1 has no intercept; standardised numbers get one, having lost their means."""
    from sklearn.linear_model import LogisticRegression

    settings, blocks = training.settings, training.rows.blocks
    least = options.min_train_rows if settings.preset == "paper-flat-global" else 1
    parts = [_weighting(key, b, b.row_counts >= least, options) for key, b in blocks.items() if key != PREFIX]
    features = FeatureMap(tuple(parts))
    if not len(features):
        raise InputError(f"no word or feature is in {least} or more of the training rows")
    matrix = features.transform(training.rows)
    weights = np.ones(len(training.labels)) if training.sample_weight is None else training.sample_weight
    weights = weights if training.class_weight is None else weights * training.class_weight[training.labels]

    def fitted(C: float) -> Linear:
        model = LogisticRegression(
            **penalty(C), solver="lbfgs", fit_intercept="numbers" in blocks, tol=1e-6, max_iter=5000
        )
        model.fit(matrix, training.labels, weights)
        halves = np.array([-1, 1]) / 2 if training.n_classes == 2 else 1.0
        return Linear(features, model.coef_.T * halves, model.intercept_ * halves)

    if settings.C or not training.validation:
        linear = fitted(C := float(settings.C or DEFAULT_C))
    else:
        (rows, labels), fits = training.validation, {C: fitted(C) for C in C_GRID.tolist()}
        linear = fits[C := min(fits, key=lambda C: _log_loss(softmax(fits[C].logits(rows), axis=1), labels))]
    return Flat(linear, np.bincount(matrix.indices, minlength=len(features))), C


def _choose_variance(unit: Network, labels: Any) -> float | None:
    """Raise the variance while the validation scope's log loss falls.

    Its error would be a poor guide: it is flat until the scope collapses, and may be least just before.
    """
    if not unit.coupling_strength:
        return None
    best, least = 0.0, np.inf
    for strength in STRENGTH_GRID:
        posterior = solve(unit.with_strength(strength), max_iterations=_SEARCH_SWEEPS)
        loss = _log_loss(posterior.proba, labels)
        if not posterior.converged or loss >= least:
            break
        best, least = strength, loss
    return best / unit.coupling_strength


def _log_loss(proba: Floats, labels: Any) -> float:
    return float(-log_proba(proba[np.arange(len(labels)), labels]).mean())


def _weighting(key: str, block: Block, chosen: Any, options: PaperOptions) -> Weighting:
    """A feature has the same value whether it is global or local, so that γ and λ share one scale."""
    names = block.names[chosen]
    plain = Weighting(key, names, np.ones(len(names)), prefix=block.prefix)
    if block.kind in ("numbers", "categories"):
        return plain
    return replace(plain, frequency=options.frequency, norm=options.norm)
