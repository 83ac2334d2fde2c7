"""Adapt to one scope's tags: plan their networks, run EP on them together, and fall back on flat where that fails."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from pp_scope.errors import ScopeWarning
from pp_scope.features.blocks import FeatureRows
from pp_scope.inference import Posterior, convergence_warning, solve
from pp_scope.inference.posterior import outside_trusted_range
from pp_scope.learning.calibration import marginal_logits
from pp_scope.learning.linear import Linear, Terms
from pp_scope.learning.recipe import Settings
from pp_scope.learning.tags.flat import lengths_of
from pp_scope.learning.tags.planner import Tagging, TagMap
from pp_scope.learning.trained import Trained
from pp_scope.network import Floats
from pp_scope.network.tags import TagNetworks
from pp_scope.scope.adaptation import unseen_share
from pp_scope.scope.alerts import passage_alert
from pp_scope.scope.solution import OK
from pp_scope.scope.tags.predictor import TagPredictor
from pp_scope.scope.tags.result import TagScope


def adapt_tags(
    model: Trained,
    settings: Settings,
    rows: FeatureRows,
    known: Floats,
    method: str = "ep",
    earlier: Sequence[Warning] = (),
    terms: Terms | None = None,
) -> TagScope:
    """As `adapt`. ``known`` is (n, T), with NaN where a row's tag is not known."""
    recipe, notices = model.recipe, [*earlier, *map(ScopeWarning, rows.notices)]
    assert isinstance(recipe, Tagging) and recipe.flat is not None
    terms = terms or recipe.flat.terms(rows)
    flat_proba = expit(recipe.flat_logits(terms.logits, rows))
    plan = recipe.plan_tags(settings, rows, terms, known)
    networks, (posterior, coupled) = plan.networks, _solved(plan.networks, method)
    if failure := convergence_warning(posterior):
        notices.append(failure)
        status, proba = "not converged", flat_proba
        predictor = TagPredictor(model, calibration=TagMap(recipe.informing))
    else:
        status, maps = OK, plan.maps.fitted(networks.log_odds, coupled, plan.free_weights, plan.keep)
        proba, weights = expit(maps.after(coupled, networks.row_weights)), 2 * posterior.weight_mean
        local = Linear(plan.local, weights, -networks.shared.design.offsets @ weights)
        predictor = TagPredictor(model, local, plan.update, calibration=maps)
        if doubt := outside_trusted_range(networks.shared, posterior):
            notices.append(ScopeWarning(doubt))

    new_share, passage = unseen_share(rows, recipe.flat), None
    if new_share == 1 and not any(block.kind in ("numbers", "embedding") for block in rows.blocks.values()):
        notices.append(ScopeWarning("the scope shares no word or feature with training, so its tags are a guess"))
    if plan.seen and plan.seen.passage and not np.any(recipe.experience.trials.get("passage", False)):
        passage = plan.seen.passage.text, plan.seen.passage.rows
        notices.append(ScopeWarning(passage_alert(*passage)))
    return TagScope(
        np.where(np.isnan(known), proba, known),
        flat_proba,
        status,
        networks,
        posterior,
        predictor,
        plan.local.names,
        plan.local.look_up(recipe.flat.features, recipe.row_counts),
        new_share,
        terms.features,
        tuple(notices),
        rows.empty,
        spelled=terms.spelled,
        novelty=plan.seen and plan.seen.novelty,
        passage=passage,
        own_logits=terms.logits,
        lengths=lengths_of(rows),
    )


def _solved(networks: TagNetworks, method: str) -> tuple[Posterior, Floats]:
    """One posterior with a column for each tag, as good as the worst of them; and the marginals' log-odds."""
    if not networks.coupling_strength:
        none, log_odds = np.zeros((networks.n_features, len(networks))), networks.log_odds
        proba = np.where(np.isnan(networks.known), expit(log_odds), networks.known)
        return Posterior(proba, none, none, None, None, method), log_odds
    if method == "ep":
        from pp_scope.inference.ep import solve_together

        each = solve_together(networks)
    else:
        each = [solve(networks[tag], method) for tag in range(len(networks))]
    worst = min(each, key=lambda found: found.converged)
    posterior = Posterior(
        np.column_stack([found.proba[:, 1] for found in each]),
        np.column_stack([found.weight_mean for found in each]),
        np.column_stack([found.weight_variance for found in each]),
        None,
        None,
        method,
        worst.status,
        max(found.iterations for found in each),
        float(np.max([found.residual for found in each])),
        sum(found.repairs for found in each),
        worst.failure,
    )
    return posterior, np.hstack([np.diff(marginal_logits(networks[tag], found)) for tag, found in enumerate(each)])
