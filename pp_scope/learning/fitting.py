"""Fit a model: its flat model, what its measurements are like, and the rehearsals that say how to adapt."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit, logit

from pp_scope.errors import InputError
from pp_scope.features.blocks import BAGS, FeatureMap, FeatureRows, as_dense, plain_features
from pp_scope.features.kinds import Classifier, Integers, Labels
from pp_scope.features.schema import Schema
from pp_scope.features.wording import marks_in, repeated_pairs
from pp_scope.learning.blending import Fitted, fit_flat
from pp_scope.learning.flat import Flat, fingerprints, lengths_of
from pp_scope.learning.folds import Fold, Unit, folds_of, windows_of
from pp_scope.learning.gauge import Gauge, Readings, measured_blocks
from pp_scope.learning.informing import learn_informing, thresholds
from pp_scope.learning.live import rehearse_live
from pp_scope.learning.mixture import MOST_CLASSES
from pp_scope.learning.model import PLANNERS, Model, multiplicities
from pp_scope.learning.outside import base_logits
from pp_scope.learning.paper import check_options, fit_paper
from pp_scope.learning.plan import FEW_ROWS, Evidence, Rehearsals, log_proba
from pp_scope.learning.rehearsing import Stage, rehearse
from pp_scope.learning.space import Measurements
from pp_scope.learning.summary import note_odd_scopes, summary
from pp_scope.learning.training import Training
from pp_scope.learning.views import is_table
from pp_scope.network import Floats
from pp_scope.presets import DEFAULT_PRESETS
from pp_scope.target import Tags, Target


def fit(classes: Labels, schema: Schema, training: Training) -> Model:
    """For any preset, and for classes or tags."""
    check_options(settings := training.settings)
    rows, target = training.rows, Target(classes)
    if settings.preset not in DEFAULT_PRESETS:
        flat, paper = fit_paper(training, target)
        return Model(schema, target, flat, paper=paper)
    if rows.empty.all():
        raise InputError("the training rows hold no word or feature to learn from")
    pairs = {key: repeated_pairs(tokens) for key, tokens in rows.tokens.items()}
    flat = Flat(pairs=pairs, marks={key: marks_in(texts) for key, texts in rows.texts.items()})
    training = replace(training, rows=flat.expand(rows))
    unit, folds = folds_of(training)
    fitted = fit_flat(training, folds)
    flat = _remembering(flat, fitted, training.rows)
    if training.exclusive:
        flat, logits = _for_classes(flat, target, training, folds, fitted)
    else:
        flat, target, logits = _for_tags(flat, classes, training, folds, fitted)
    every = np.arange(rows.n_rows)
    base = None if settings.estimator is None else _fitted_estimator(training, classes[training.labels], every)
    measure, stages = _measurer(training, unit), list[Stage]()
    model = Model(schema, target, flat, measurements=measure(every), base=base, estimated=bool(base))
    for fold, own, own_logits in zip(folds, fitted.folds, logits, strict=True):
        own_flat = _with_offset(replace(flat, linear=own[0], bends=own[1])) if own else flat
        own_rows = training.rows.take(fold.rows)
        evidence = Evidence(settings, target, own_flat, own and measure(fold.kept), own_rows, own_logits)
        stages += _stages(evidence, flat, fold, training)
    model, places = _rehearsed(model, stages, training, unit)
    if note_odd_scopes(training, flat.ranges, unit):
        model = replace(model, rehearsals=replace(model.rehearsals, unit="classes"))
    scopes = [(stage.evidence, training.labels[stage.positions[: stage.size]]) for stage in stages]
    live = rehearse_live(scopes, settings, unit)
    return replace(model, validation=summary(model, training, folds, logits, places), live=live)


def _remembering(flat: Flat, fitted: Fitted, rows: FeatureRows) -> Flat:
    """With its members, and what it keeps of training's rows."""
    linear, bends = fitted.model
    numbers = {key: as_dense(block.values) for key, block in rows.blocks.items() if block.kind == "numbers"}
    return replace(
        flat,
        linear=linear,
        row_counts=_row_counts(rows, linear.features),
        bends=bends,
        ranges={key: np.array([values.min(axis=0), values.max(axis=0)], float) for key, values in numbers.items()},
        repeats=float(multiplicities(rows)[1].max() / rows.n_rows) if numbers else 1.0,
        rows=rows.n_rows,
        embedding_share=fitted.embedding_share,
        fingerprints=np.unique(fingerprints(linear.features.transform(rows))),
    )


def _for_classes(
    flat: Flat, target: Target, training: Training, folds: list[Fold], fitted: Fitted
) -> tuple[Flat, list[Floats]]:
    """The flat model with its class mixes; and each fold's logits, which are those of any ``estimator``."""
    offset = _class_offset(training, fitted.total)
    flat = _with_offset(replace(flat, mix=training.weights @ training.truth / flat.rows, class_offset=offset))
    if not folds:
        return flat, []
    held, proba = np.concatenate([fold.rows for fold in folds]), target.link(np.vstack(fitted.logits))
    usual = np.sqrt(proba.mean(axis=0) * (training.judging_weights(held) @ proba))
    flat = replace(flat, usual_mix=usual / usual.sum())
    if training.settings.estimator is None:
        return flat, [each + offset for each in fitted.logits]
    logits = [_estimator_logits(training, fold) + offset for fold in folds]
    proba = target.link(np.vstack(logits))
    excess = np.mean(target.wrong(proba, training.labels[held]) + target.confidence(proba)) - 1
    return replace(flat, overconfidence=max(float(excess), 0.0)), logits


def _for_tags(
    flat: Flat, classes: Labels, training: Training, folds: list[Fold], fitted: Fitted
) -> tuple[Flat, Tags, list[Floats]]:
    """The flat model in which tags inform each other; the target; and each fold's logits after that.

    The power for `Tags.confidence` is the likeliest under a log-normal prior.
    """
    from scipy.optimize import minimize_scalar

    assert flat.linear is not None
    held = np.concatenate([np.zeros(0, int), *(fold.rows for fold in folds)])
    logits = np.vstack([np.zeros((0, len(classes))), *fitted.logits])
    sizes = [len(fold.rows) for fold in folds]
    seen = np.repeat([training.varies(fold.kept) for fold in folds], sizes, axis=0).reshape(logits.shape)
    rates, lengths = training.rates(), lengths_of(training.rows)[held]
    data = training.truth[held] * 1.0, training.cells[held] * seen, rates
    informing = learn_informing(logits, lengths, *data)
    proba = expit(logits := informing.logits(logits, lengths))
    cuts = thresholds(proba, *data, training.each_alike)
    if training.class_weight is not None:
        cuts = expit(logit(cuts) - np.log(np.clip(training.class_weight, 1e-9, 1 / 1e-9)))
    target = Tags(classes, cuts)
    chances, wrong = np.clip(target.confidence(proba), 1e-6, 1 - 1e-6), target.wrong(proba, training.labels[held])

    def loss(log_power: float) -> float:
        return 2 * log_power**2 - np.log(np.abs(wrong - chances ** np.exp(log_power))).sum()

    power = float(np.exp(minimize_scalar(loss, bounds=(-2, 1)).x))
    flat = replace(flat, linear=replace(flat.linear, prior=logit(rates)), informing=informing, mix=rates)
    return flat, Tags(classes, cuts, power), np.split(logits, np.cumsum(sizes, dtype=int))[:-1]


def _with_offset(flat: Flat) -> Flat:
    """With the user's class weights in the intercept, and training's class mix for a row that holds nothing."""
    assert flat.linear is not None and flat.mix is not None
    if flat.informing:
        return flat
    prior, intercept = log_proba(flat.mix) + flat.class_offset, flat.linear.intercept + flat.class_offset
    return replace(flat, linear=replace(flat.linear, intercept=intercept, prior=prior - prior.mean()))


def _class_offset(training: Training, total: float) -> Floats:
    """What the user's weights add to each class's logit.

    Multiplying a class's loss by c has, for a calibrated model, the effect of adding log c to its logit. A model of
    text has equal classes to begin with, so weights that only ask for that add nothing. A blend whose shares have
    a ``total`` under one holds only that much of training's mix, so no more is taken out to make the classes equal.
    """
    weights = np.ones(training.n_classes) if training.class_weight is None else training.class_weight
    totals = weights * np.bincount(training.labels, training.weights)
    if training.settings.estimator is None and np.allclose(totals, totals.mean()):
        weights = weights ** (training.follows_mix * min(total, 1.0))
    elif not (training.follows_mix or training.settings.estimator):
        weights = totals / np.bincount(training.labels)
    offset = np.log(np.maximum(weights, 1e-12 * weights.max()))
    return offset - offset.mean()


def _row_counts(rows: FeatureRows, features: FeatureMap) -> Integers:
    """The number of the rows that hold each of the features."""
    counts = np.concatenate([block.row_counts for block in rows.blocks.values()])
    return features.look_up(plain_features(rows.blocks), counts)


def _fitted_estimator(training: Training, labels: Any, rows: Integers) -> Classifier:
    from sklearn.base import clone
    from sklearn.utils import _safe_indexing

    weights = {} if training.sample_weight is None else {"sample_weight": training.sample_weight[rows]}
    return clone(training.settings.estimator).fit(_safe_indexing(training.X, rows), labels[rows], **weights)


def _estimator_logits(training: Training, fold: Fold) -> Floats:
    from sklearn.utils import _safe_indexing

    proba = np.zeros((len(fold.rows), training.n_classes))
    model: Any = _fitted_estimator(training, training.labels, fold.kept)
    proba[:, model.classes_] = model.predict_proba(_safe_indexing(training.X, fold.rows))
    return base_logits(proba)


def _measurer(training: Training, unit: Unit) -> Callable[[Integers], Measurements | None]:
    """What learns the `Measurements` of any of training's rows, on one gauge."""
    if not (blocks := measured_blocks(training.rows)) or training.n_classes > MOST_CLASSES:
        return lambda rows: None
    scopes: Any = 0 * training.strata
    if unit != "rows":
        scopes = 1 + (training.scopes if unit == "scopes" else windows_of(training.times))  # type: ignore[operator, arg-type]
    readings = Readings.of(training.rows, features := plain_features(blocks))
    gauge = cache(lambda: Gauge.learn(features, readings, scopes * (training.n_classes + 1) + training.strata))

    def measure(rows: Integers) -> Measurements | None:
        if not readings.present[rows].any():
            return None
        return Measurements.learn(gauge(), readings, rows, training.truth, scopes, training.exclusive)

    return measure


def _stages(evidence: Evidence, whole: Flat, fold: Fold, training: Training) -> Iterator[Stage]:
    """Each of a fold's scopes, with the words that training would know had it lacked that scope."""
    assert whole.linear is not None and evidence.flat.linear is not None
    features = evidence.flat.linear.features
    counts = features.look_up(whole.linear.features, whole.row_counts)
    every = Stage(evidence, fold.rows, 0, (training.truth[fold.rows] & training.varies(fold.kept)).any(axis=1))
    *scopes, familiar = np.split(np.arange(len(fold.rows)), np.cumsum(list(map(len, fold.held))))
    for own in filter(every.suffices, scopes):
        stage = every.take(np.append(own, familiar))
        left = counts - _row_counts(stage.evidence.rows, features)
        flat = replace(evidence.flat, row_counts=left, rows=whole.rows - stage.size)
        yield stage._replace(evidence=replace(stage.evidence, flat=flat), size=len(own))


def _planners(training: Training, stages: list[Stage], unit: Unit) -> list[str]:
    """Those that suit the rows."""
    if not training.exclusive:
        return ["tags"]
    rows, is_measured = training.rows, stages and all(stage.evidence.measurements for stage in stages)
    if not is_measured or rows.n_rows < FEW_ROWS or training.settings.local_columns:
        return ["words"]
    kinds = {block.kind for block in rows.blocks.values()}
    if is_table(rows) and kinds.isdisjoint(("categories", "embedding")):
        return ["mixture"]
    if unit != "rows":
        return ["mixture", "words"]
    # Held-out rows say nothing of new words, so words keep their planner until held-out scopes speak against it.
    return ["mixture" if kinds.isdisjoint(BAGS) else "words"]


def _rehearsed(model: Model, stages: list[Stage], training: Training, unit: Unit) -> tuple[Model, Floats]:
    """With the planner that gains most on whole scopes; and each rehearsal's scope."""
    found = []
    for name in _planners(training, stages, unit):
        ways = dict(PLANNERS[name].ways)
        if training.settings.preset == "flat":
            ways = {next(iter(ways)): 1.0}
        elif not stages or (unit == "rows" and (name == "words" or not model.measurements)):
            ways = {max(ways, key=ways.__getitem__): 1.0}
        elif name == "words" and training.each_alike:  # The user asked for equal classes, so the mix is held.
            ways = {way: prior for way, prior in ways.items() if not any(way[1:])}
        if not stages:
            return replace(model, planner=name, rehearsals=Rehearsals.untried(*ways)), np.zeros(0)
        found.append((name, *rehearse(PLANNERS[name], ways, stages, training, unit)))
    name, table, places = min(found, key=lambda each: each[1].losses[each[1].whole].mean(axis=0).min())
    return replace(model, planner=name, rehearsals=table), places
