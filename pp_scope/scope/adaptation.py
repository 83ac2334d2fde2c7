"""Adapt to one scope: plan its network, run EP, and fall back on the flat model where that fails."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.outside import Outside
from pp_scope.inference import Posterior, convergence_warning, solve
from pp_scope.inference.posterior import outside_trusted_range
from pp_scope.learning.calibration import marginal_logits
from pp_scope.learning.linear import Linear, Terms
from pp_scope.learning.outside import flat_probabilities, hard_answers, with_measured_accuracy
from pp_scope.learning.recipe import Evidence, Plan, Settings
from pp_scope.learning.trained import Trained
from pp_scope.network import Floats, Network, per_class
from pp_scope.scope.alerts import passage_alert
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.result import Scope
from pp_scope.scope.shift import moved
from pp_scope.scope.solution import OK

#: The user's change to a scope's network, before it is solved.
Edit = Callable[[Network], Network]


def adapt(
    model: Trained,
    settings: Settings,
    rows: FeatureRows,
    outside: Outside | None = None,
    known: Mapping[int, int] | None = None,
    mix: Floats | None = None,
    method: str = "ep",
    earlier: Sequence[Warning] = (),
    terms: Terms | None = None,
    edit: Edit | None = None,
) -> Scope:
    """The scope of these rows, from checked arguments. Its notices begin with the ``earlier`` ones.

    ``terms`` are the flat model's for these rows, if they were computed already.
    """
    notices, known = [*earlier, *map(ScopeWarning, rows.notices)], known or {}
    outside = outside and with_measured_accuracy(outside, known, model.recipe.rules)
    flat, from_base = model.recipe.flat, outside is not None
    terms = None if from_base or flat is None else terms or flat.terms(rows)
    logits = model.logits(rows, outside) if terms is None else terms.logits
    answers, accuracy, unanswered = (
        (hard_answers(outside), outside.accuracy, outside.unanswered) if outside else (None, None, None)
    )
    evidence = Evidence(settings, rows, logits, from_base, known, mix, answers, accuracy, unanswered, edit is not None)
    plan = model.recipe.plan(evidence)
    if edit is not None:
        plan = _edited(plan, edit)
    plan, posterior, marginals = _solved(plan, method)
    network, flat_proba = plan.network, flat_probabilities(logits, outside)
    if failure := convergence_warning(posterior):
        notices.append(failure)

    if plan.back_off or not posterior.converged:
        status = f"backed off: {plan.back_off}" if plan.back_off else "not converged"
        predictor, proba = Predictor(model, from_base=from_base, base_accuracy=accuracy), flat_proba.copy()
    else:
        calibration = plan.temper(plan.calibration, marginals) if plan.temper else plan.calibration
        status, calibration = OK, calibration.fitted(network, marginals, plan.spread, mix)
        local, placer = _local_model(plan, posterior), plan.placer and plan.placer.solved(network, posterior)
        predictor = Predictor(model, local, plan.update, calibration, from_base, accuracy, placer)
        proba = softmax(calibration.after(marginals, network.row_weights), axis=1)
        if plan.update is None and mix is None and edit is None:
            alone = network.row_weights == 0
            proba[alone] = flat_proba[alone]  # equal already, but for rounding
        if doubt := outside_trusted_range(network, posterior):
            notices.append(ScopeWarning(doubt))
    proba[list(network.known_labels)] = np.eye(len(model.classes))[list(network.known_labels.values())]

    new_share = unseen_share(rows, flat) if flat else None
    measured = getattr(model.recipe, "measurements", None) is not None
    if new_share == 1 and not from_base and not any(b.kind in ("numbers", "embedding") for b in rows.blocks.values()):
        message = "the scope shares no word or feature with training, so nothing ties its rows to the classes"
        notices.append(ScopeWarning(message))
    counts = plan.local.look_up(flat.features, model.recipe.row_counts) if flat else np.zeros(len(plan.local), int)
    added = [f"(added feature {number})" for number in range(network.n_features - len(plan.local))]
    if plan.passage:
        notices.append(ScopeWarning(passage_alert(*plan.passage)))
    return Scope(
        proba,
        flat_proba,
        status,
        network,
        posterior,
        predictor,
        plan.local.names + added,
        np.append(counts, np.zeros(len(added), counts.dtype)),
        new_share,
        terms and terms.features,
        tuple(notices),
        rows.empty,
        unanswered,
        answers,
        terms.spelled if terms else (),
        plan.novelty,
        plan.passage,
        moved=moved(model, rows, network, posterior if status == OK else None) if measured else None,
    )


def _solved(plan: Plan, method: str) -> tuple[Plan, Posterior, Floats]:
    """The plan that stands its own check, its posterior, and the log of its marginals."""
    posterior = solve(plan.network, method)
    marginals = marginal_logits(plan.network, posterior)
    instead = plan.check(marginals) if plan.check and posterior.converged else None
    return _solved(instead, method) if instead else (plan, posterior, marginals)


def _edited(plan: Plan, edit: Edit) -> Plan:
    """With the user's network. Further rows get the mean of whatever it did to the global scores."""
    if not callable(edit):
        raise InputError(f"`edit` must be a function from a Network to a Network; got {edit!r:.60}")
    given, planned = plan.network.replace(), plan.network
    network = edit(given)
    if not isinstance(network, Network):
        raise InputError(f"`edit` must return a Network, such as network.replace(...); got {network!r:.60}")
    network = network.replace()  # An edit in place would leave what was derived from the old values.
    if network.logits.shape != planned.logits.shape or network.n_features < planned.n_features:
        raise InputError(
            f"`edit` was given a {planned!r} and returned a {network!r}. Keep the rows and classes, put new features "
            "after the old, and turn a feature off by a prior variance of zero"
        )
    shapes = [each.mixture and each.mixture.points.shape for each in (network, planned)]
    if shapes[0] != shapes[1]:
        raise InputError("`edit` may change a mixture's priors, but cannot add or remove a mixture, or its directions")
    change, calibration = per_class(network.global_scores) - per_class(planned.global_scores), plan.calibration
    if (weights := network.row_weights).any():
        calibration = replace(calibration, network_offset=calibration.network_offset + weights @ change / weights.sum())
    else:
        calibration = replace(calibration, flat_offset=calibration.flat_offset + change.mean(axis=0))
    return replace(plan, network=network, calibration=calibration, check=None)


def _local_model(plan: Plan, posterior: Posterior) -> Linear:
    weights = per_class(posterior.weight_mean)
    intercept = -plan.network.design.offsets[: len(weights)] @ weights
    if posterior.intercept_mean is not None:
        intercept += per_class(np.array([posterior.intercept_mean]))[0]
    return Linear(plan.local, weights[: len(plan.local)], intercept)


def unseen_share(rows: FeatureRows, flat: Linear) -> float:
    """The share of the rows' words and categories, counted once a row, that training never saw."""
    known = {part.block: part.names for part in flat.features.parts}
    new = total = 0
    for key, block in rows.blocks.items():
        if block.kind in ("words", "counts", "categories", "amounts"):
            unseen = known[key].get_indexer(block.names) < 0 if key in known else slice(None)
            new, total = new + int(block.row_counts[unseen].sum()), total + block.values.nnz
    return new / total if total else 0.0
