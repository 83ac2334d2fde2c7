"""Adapt to one scope: from its rows to its `Scope`, for any planner, and for classes or tags."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.blocks import BAGS, FeatureRows
from pp_scope.features.outside import Outside
from pp_scope.features.tags import read_cells
from pp_scope.inference import Posterior, convergence_warning, marginal_logits, outside_trusted_range, solve
from pp_scope.learning.flat import Flat, Linear
from pp_scope.learning.model import Model, Read
from pp_scope.learning.outside import hard_answers, with_measured_accuracy
from pp_scope.learning.plan import Evidence, Plan, Planner, Settings
from pp_scope.learning.rehearsals import Advice, Rehearsals
from pp_scope.learning.screen import Screened, screen, strangeness
from pp_scope.network import Floats, Network, per_class
from pp_scope.network.tags import TagNetworks
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import Rows
from pp_scope.scope.solution import OK
from pp_scope.spellings import Classes, written

#: The user's change to a scope's network, before it is solved.
Edit = Callable[[Network], Network]
#: A scope is beyond every rehearsal if its strangeness passes theirs by this much: a column that lies 2.5 times as far
#: from training, a spread that is ten times as narrow, or words that are that much more novel.
_MARGINS = np.array([0.9, 2.3, 0.3])


def adapt(
    model: Model, settings: Settings, rows: Rows, method: str = "ep", read: Read | None = None, edit: Edit | None = None
) -> Scope:
    """The scope of these ``rows``, whose features may be ``read`` already."""
    # 1. Parse. The one parser has checked the rows. Their labels may add classes to this scope.
    model, known, strangers, mix = _parsed(model, rows)

    # 2. Features, without any codes for a missing value.
    features, terms = read if read and not model.added else model.read(rows.inputs)
    screened = Screened(features, np.zeros(features.n_rows, bool))
    if model.flat.ranges:
        screened = screen(features, model.flat, model.numerics)

    # 3. Flat logits.
    outside = rows.outside and with_measured_accuracy(rows.outside, known)
    flat_proba = model.flat_proba(logits := model.logits(terms, outside), outside)
    if is_mended := screened.rows is not features:
        logits = model.logits(terms := model.flat.terms(screened.rows), outside)

    # 4. Known labels, and all else that is known of the scope.
    evidence = Evidence(settings, model.target, model.flat, model.measurements, screened.rows, logits)
    evidence = replace(evidence, known=known, class_mix=mix, aside=screened.aside, edited=edit is not None)
    evidence = _informed(evidence, model, rows, outside)

    # 5. Plan, as the most similar rehearsals advise.
    planner, table = model.planner_for(evidence)
    advice = table.advise(planner.signs, planner.blends)
    plan = planner.plan(*table.way(advice))
    plan = plan if edit is None else _edited(plan, edit)

    # 6. Infer.
    posterior, marginals = _solved(plan.network, method)
    if posterior.converged and edit is None and (instead := planner.revised(plan, marginals)):
        plan, (posterior, marginals) = instead, _solved(instead.network, method)

    # 7. Calibrate, and keep what health will need.
    scope = _unadapted(planner, plan, posterior, flat_proba, model)
    scope.terms, scope.strangers = terms, strangers
    if posterior.converged and (is_mended or not plan.back_off):
        _calibrate(scope, planner, plan, marginals)
    _clamp(scope)
    _record_findings(scope, planner, table, advice, screened)
    return scope


def unseen_share(rows: FeatureRows, flat: Flat) -> float:
    """The share of the rows' words and categories, counted once a row, that training never saw."""
    new = total = 0
    for key, block in rows.blocks.items():
        if block.kind in (*BAGS, "categories"):
            unseen = flat.vocabulary[key][0].get_indexer(block.names) < 0 if key in flat.vocabulary else slice(None)
            new, total = new + int(block.row_counts[unseen].sum()), total + block.values.nnz
    return new / total if total else 0.0


def _parsed(model: Model, rows: Rows) -> tuple[Model, dict[int, int], dict[int, str], Any]:
    """The model with those of the run's new classes that this scope's labels name; the labels as its positions; the
    labels that are no class; and the mix over those classes.
    """
    old, mix = len(model.classes), rows.mixes.get(rows.scopes[0], rows.mixes.get(None))
    labels = rows.labels() if model.target.exclusive else {}
    find = Classes([*model.classes.tolist(), *rows.added]).find if labels else str
    places: dict[int, Any] = {row: place for row, label in labels.items() if (place := find(label)) is not None}
    own = sorted({*range(old), *places.values()})
    known = {row: own.index(place) for row, place in places.items()}
    if mix is not None:  # A new class that the mix leaves out gets its share of the known labels.
        left = np.isnan(mix := mix[own]) * np.bincount(list(known.values()), minlength=len(own)) / (len(known) + old)
        mix = np.nan_to_num(mix) / np.nansum(mix) * (1 - left.sum()) + left
    # A stream's remembered label that is no class was named in its own run.
    strangers = {row: written(label) for row, label in labels.items() if row not in known and rows.positions[row] >= 0}
    return model.with_classes([rows.added[place - old] for place in own[old:]]), known, strangers, mix


def _informed(evidence: Evidence, model: Model, rows: Rows, outside: Outside | None) -> Evidence:
    """With the classes that the scope added, its known tags, and what an untried model said of its rows."""
    if model.added:  # Even the flat preset learns those from the labels, but its rows stay apart.
        apart = replace(evidence.settings, preset="auto", strength=0.0)
        evidence = replace(
            evidence, added=model.added, settings=apart if evidence.settings.preset == "flat" else evidence.settings
        )
    if not model.target.exclusive and rows.labels():
        return replace(evidence, known_tags=read_cells([rows.known], model.classes, "known_labels").matrix)
    if outside is None or model.estimated:
        return evidence
    answers, accuracy = hard_answers(outside), outside.accuracy
    return replace(evidence, from_base=True, answers=answers, base_accuracy=accuracy, unanswered=outside.unanswered)


def _solved(network: Network | TagNetworks, method: str) -> tuple[Posterior, Floats]:
    """The posterior, and the log of its marginals. For tags it has a column for each, and is as good as the worst."""
    if isinstance(network, Network):
        return (posterior := solve(network, method)), marginal_logits(network, posterior)
    if not network.coupling_strength:
        none, proba = np.zeros((network.n_features, len(network))), expit(network.log_odds)
        return Posterior(
            np.where(np.isnan(network.known), proba, network.known), none, none, None, None, method
        ), network.log_odds
    if method == "ep":
        from pp_scope.inference.ep import solve_together

        each = solve_together([network[tag] for tag in range(len(network))])
    else:
        each = [solve(network[tag], method) for tag in range(len(network))]
    posterior = replace(
        min(each, key=lambda found: (found.converged, -found.iterations)),
        proba=np.column_stack([found.proba[:, 1] for found in each]),
        weight_mean=np.column_stack([found.weight_mean for found in each]),
        weight_variance=np.column_stack([found.weight_variance for found in each]),
        repairs=sum(found.repairs for found in each),
    )
    return posterior, np.hstack([np.diff(marginal_logits(network[tag], found)) for tag, found in enumerate(each)])


def _unadapted(planner: Planner, plan: Plan, posterior: Posterior, flat_proba: Floats, model: Model) -> Scope:
    """The scope as it stands if adapting backs off or fails."""
    evidence, flat, failure = planner.evidence, model.flat, convergence_warning(posterior)
    counts = (
        plan.local.look_up(flat.linear.features, flat.row_counts) if flat.linear else np.zeros(len(plan.local), int)
    )
    added = [f"(added feature {number})" for number in range(plan.network.n_features - len(plan.local))]
    return Scope(
        flat_proba.copy(),
        flat_proba,
        "not converged" if failure else f"backed off: {plan.back_off}",
        plan.network,
        posterior,
        Predictor(model, from_base=evidence.from_base, base_accuracy=evidence.base_accuracy),
        plan.local.names + added,
        np.append(counts, np.zeros(len(added), counts.dtype)),
        unseen_share(evidence.rows, flat) if flat.linear else None,
        account="The solver did not settle, so each row was predicted by itself." if failure else plan.account,
        novelty=planner.novelty,
        notices=(*map(ScopeWarning, evidence.rows.notices), *filter(None, [failure])),
        empty=evidence.rows.empty,
        aside=evidence.aside,
        unanswered=evidence.unanswered,
        answers=evidence.answers,
    )


def _calibrate(scope: Scope, planner: Planner, plan: Plan, marginals: Floats) -> None:
    """Give the scope its adapted probabilities, and the predictor that does the same for further rows."""
    network, posterior, evidence = plan.network, scope.posterior, planner.evidence
    shared, calibration = getattr(network, "shared", network), planner.calibration(plan, marginals)
    weights = per_class(posterior.weight_mean) if shared is network else 2 * posterior.weight_mean
    intercept = -shared.design.offsets[: len(weights)] @ weights
    if posterior.intercept_mean is not None:
        intercept += per_class(np.array([posterior.intercept_mean]))[0]
    scope.predictor = replace(
        scope.predictor,
        local=Linear(plan.local, weights[: len(plan.local)], intercept),
        update=plan.update,
        calibration=calibration,
        placer=plan.placer and plan.placer.solved(network, posterior),
        shift=plan.shift,
        neighbourhoods=plan.neighbourhoods,
    )
    scope.status, scope.proba = OK, evidence.target.link(calibration.after(marginals, network.row_weights))
    if not (plan.update or plan.shift or evidence.edited or evidence.class_mix is not None):
        alone = (network.row_weights == 0) & (np.abs(scope.proba - scope.flat_proba).max(axis=1) < 1e-4)
        scope.proba[alone] = scope.flat_proba[alone]  # equal already, but for rounding
    if doubt := outside_trusted_range(shared, posterior):
        scope.notices += (ScopeWarning(doubt),)


def _clamp(scope: Scope) -> None:
    """A known label is certain."""
    if isinstance(network := scope.network, TagNetworks):
        scope.proba = np.where(np.isnan(network.known), scope.proba, network.known)
    for row, label in network.known_labels.items() if isinstance(network, Network) else ():
        scope.proba[row] = np.arange(network.n_classes) == label


def _record_findings(scope: Scope, planner: Planner, table: Rehearsals, advice: Advice, screened: Screened) -> None:
    """Keep what health needs: the rehearsals that bear on the scope, and what stood out in its rows."""
    model, rows, alerts, is_adapted = scope.predictor.model, screened.rows, list(screened.alerts), scope.status == OK
    if model.measurements:
        scope.moved = model.measurements.moved(
            rows, screened.aside, scope.network, scope.posterior if is_adapted else None
        )
    if table is model.rehearsals and len(table.kinds) and not scope.predictor.from_base:
        stayed = not is_adapted or type(planner) is Planner
        scope.advice = replace(advice, weights=np.eye(len(advice.weights))[0]) if stayed else advice
    if (limits := model.rehearsals.limits) is not None and not scope.predictor.from_base:
        figures, column = strangeness(rows, screened.aside, ranges) if (ranges := model.flat.ranges) else ([0, 0], "")
        beyond = np.append(figures, planner.novelty or 0.0) > limits + _MARGINS
        reasons = (
            f"column {column} lies far from its values in training",
            "its numbers hardly vary",
            "most of its words are new",
        )
        if beyond.any():
            scope.beyond = True
            alerts.append(
                f"The scope is unlike anything in training: {reasons[beyond.argmax()]}. "
                + "Check its units. " * bool(beyond[:2].any())
                + "Its error is unknown, so no row passes review until some random rows are labelled."
            )
    told = []
    if scope.new_share == 1 and not scope.predictor.from_base and not model.measurements and not model.schema.embedder:
        told.append("the scope shares no word or feature with training, so nothing ties its rows to the classes")
    # Where held-out scopes had passages of their own, such as a form's headings, one more is no news.
    if planner.passage and not model.rehearsals.passages:
        alerts.append(
            f"{planner.passage[1]:,} rows repeat a passage that training never had (“{planner.passage[0]} …”), "
            "which may sway their labels. If it is a footer or a link, cut it from the texts."
        )
        told.append(alerts[-1])
    scope.alerts, scope.notices = tuple(alerts), (*scope.notices, *map(ScopeWarning, told))


def _edited(plan: Plan, edit: Edit) -> Plan:
    """With the user's network. Further rows get the mean of whatever it did to the global scores."""
    if isinstance(plan.network, TagNetworks):
        raise InputError("tags take no edit of their networks")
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
    return replace(plan, network=network, calibration=calibration)
