"""Fit a model: its flat model, what its measurements are like, and the rehearsals that say how to adapt."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from pp_scope.errors import InputError
from pp_scope.features.blocks import BAGS, FeatureMap, FeatureRows, as_dense, marks_in, plain_features, repeated_pairs
from pp_scope.features.kinds import Classifier, Integers, Labels
from pp_scope.features.schema import Schema
from pp_scope.learning.blending import Fitted, Truth, fit_flat
from pp_scope.learning.flat import Flat, fingerprints, lengths_of
from pp_scope.learning.folds import Fold, Unit, folds_of, windows_of
from pp_scope.learning.gauge import Gauge, Readings, measured_blocks
from pp_scope.learning.informing import learn_informing, thresholds
from pp_scope.learning.live import rehearse_live
from pp_scope.learning.mixture import FEWEST_ROWS, MOST_CLASSES
from pp_scope.learning.model import PLANNERS, Model, multiplicities
from pp_scope.learning.outside import base_logits
from pp_scope.learning.paper import check_options, fit_paper
from pp_scope.learning.plan import FEW_ROWS, Evidence, Rehearsals, Training, log_proba
from pp_scope.learning.rehearsing import Stage, rehearse
from pp_scope.learning.space import Measurements
from pp_scope.learning.summary import note_odd_scopes, summary
from pp_scope.learning.views import is_table
from pp_scope.network import Floats
from pp_scope.presets import DEFAULT_PRESETS
from pp_scope.target import Tags, Target


def fit(classes: Labels, schema: Schema, training: Training) -> Model:
    """For any preset, and for classes or tags."""
    check_options(settings := training.settings)
    if settings.preset not in DEFAULT_PRESETS:
        flat, paper = fit_paper(training, Target(classes))
        return Model(schema, Target(classes), flat, paper=paper)
    if (rows := training.rows).empty.all():
        raise InputError("the training rows hold no word or feature to learn from")
    pairs = {key: repeated_pairs(tokens) for key, tokens in rows.tokens.items()}
    flat = Flat(pairs=pairs, marks={key: marks_in(texts) for key, texts in rows.texts.items()})
    truth = Truth(training := replace(training, rows=flat.expand(rows)))
    unit, folds = folds_of(training)
    fitted = fit_flat(truth, folds)
    flat, target, logits = _completed(flat, classes, truth, folds, fitted)
    base = None
    if settings.estimator is not None:
        logits = [_estimator_logits(truth, fold) + flat.class_offset for fold in folds]
        if folds:
            proba, labels = target.link(np.vstack(logits)), np.concatenate([training.labels[f.rows] for f in folds])
            excess = np.mean(target.wrong(proba, labels) + target.confidence(proba)) - 1
            flat = replace(flat, overconfidence=max(float(excess), 0.0))
        base = _fitted_estimator(training, classes[training.labels], np.arange(rows.n_rows))
    measure = _Measurer(truth, unit)
    model = Model(schema, target, flat, measurements=measure(np.arange(rows.n_rows)), base=base, estimated=bool(base))
    stages = []
    for fold, own, held in zip(folds, fitted.folds, logits, strict=True):
        own_flat = _with_offset(replace(flat, linear=own[0], bends=own[1])) if own else flat
        evidence = Evidence(settings, target, own_flat, measure(fold.kept) if own else None, training.rows, held)
        stages += _stages(evidence, flat, fold, truth)
    confounded = note_odd_scopes(training, flat.ranges, unit)
    model, places = _rehearsed(model, stages, truth, unit)
    if confounded:
        model = replace(model, rehearsals=replace(model.rehearsals, unit="classes"))
    live = rehearse_live(
        [(stage.evidence, training.labels[stage.positions[: stage.size]]) for stage in stages], settings, unit
    )
    return replace(model, validation=summary(model, truth, folds, logits, places), live=live)


def _completed(
    flat: Flat, classes: Labels, truth: Truth, folds: list[Fold], fitted: Fitted
) -> tuple[Flat, Target, list[Floats]]:
    """The flat model with all that it keeps of training; the target; and the flat logits of each fold's rows."""
    training, (linear, bends) = truth.training, fitted.model
    rows, held = training.rows, np.concatenate([np.zeros(0, int), *(fold.rows for fold in folds)])
    numbers = {key: as_dense(block.values) for key, block in rows.blocks.items() if block.kind == "numbers"}
    flat = replace(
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
    own = np.vstack([np.zeros((0, len(classes))), *fitted.logits])
    if training.exclusive:
        mix = training.weights @ truth.values / rows.n_rows
        flat = _with_offset(replace(flat, mix=mix, class_offset=_class_offset(truth, fitted.total)))
        target, logits = Target(classes), own + flat.class_offset
        if folds:
            proba = target.link(own)
            usual = np.sqrt(proba.mean(axis=0) * (truth.judging_weights(held) @ proba))
            flat = replace(flat, usual_mix=usual / usual.sum())
    else:
        rates, lengths, values = truth.rates(), lengths_of(rows)[held], truth.values[held] * 1.0
        seen = np.repeat([truth.varies(fold.kept) for fold in folds], [len(fold.rows) for fold in folds], axis=0)
        weights = truth.cells[held] * seen.reshape(own.shape)
        informing = learn_informing(own, lengths, values, weights, rates)
        flat = replace(flat, linear=replace(linear, prior=logit(rates)), informing=informing, mix=rates)
        cuts = thresholds(expit(logits := informing.logits(own, lengths)), values, weights, rates, training.each_alike)
        if training.class_weight is not None:
            cuts = expit(logit(cuts) - np.log(np.clip(training.class_weight, 1e-9, 1 / 1e-9)))
        target = _with_power(Tags(classes, cuts), expit(logits), training.labels[held])
    return flat, target, np.split(logits, np.cumsum([len(fold.rows) for fold in folds], dtype=int))[:-1]


def _with_offset(flat: Flat) -> Flat:
    """With the user's class weights in the intercept, and training's class mix for a row that holds nothing."""
    assert flat.linear is not None and flat.mix is not None
    if flat.informing:
        return flat
    prior = log_proba(flat.mix) + flat.class_offset
    return replace(
        flat,
        linear=replace(flat.linear, intercept=flat.linear.intercept + flat.class_offset, prior=prior - prior.mean()),
    )


def _class_offset(truth: Truth, total: float) -> Floats:
    """What the user's weights add to each class's logit.

    Multiplying a class's loss by c has, for a calibrated model, the effect of adding log c to its logit. A model of
    text has equal classes to begin with, so weights that only ask for that add nothing. A blend whose shares have
    a ``total`` under one holds only that much of training's mix, so no more is taken out to make the classes equal.
    """
    training = truth.training
    weights = np.ones(training.n_classes) if training.class_weight is None else training.class_weight
    totals = weights * np.bincount(training.labels, training.weights)
    if training.settings.estimator is None and np.allclose(totals, totals.mean()):
        weights = weights ** (truth.follows_mix * min(total, 1.0))
    elif not (truth.follows_mix or training.settings.estimator):
        weights = totals / np.bincount(training.labels)
    offset = np.log(np.maximum(weights, 1e-12 * weights.max()))
    return offset - offset.mean()


def _with_power(target: Tags, proba: Floats, labels: Floats) -> Tags:
    """With the likeliest power for `Tags.confidence`, under a log-normal prior."""
    from scipy.optimize import minimize_scalar

    chances, wrong = np.clip(target.confidence(proba), 1e-6, 1 - 1e-6), target.wrong(proba, labels)

    def loss(log_power: float) -> float:
        return 2 * log_power**2 - np.log(np.abs(wrong - chances ** np.exp(log_power))).sum()

    return replace(target, power=float(np.exp(minimize_scalar(loss, bounds=(-2, 1)).x)))


def _row_counts(rows: FeatureRows, features: FeatureMap) -> Integers:
    """The number of the rows that hold each of the features."""
    blocks = [(rows.blocks[part.block], part.names) for part in features.parts]
    counts = (np.append(own.row_counts, 0)[own.names.get_indexer(names)] for own, names in blocks)
    return np.concatenate([np.zeros(0, int), *counts])


def _fitted_estimator(training: Training, labels: Any, rows: Integers) -> Classifier:
    from sklearn.base import clone
    from sklearn.utils import _safe_indexing

    weights = {} if training.sample_weight is None else {"sample_weight": training.sample_weight[rows]}
    return clone(training.settings.estimator).fit(_safe_indexing(training.X, rows), labels[rows], **weights)


def _estimator_logits(truth: Truth, fold: Fold) -> Floats:
    from sklearn.utils import _safe_indexing

    training, proba = truth.training, np.zeros((len(fold.rows), truth.training.n_classes))
    model: Any = _fitted_estimator(training, training.labels, fold.kept)
    proba[:, model.classes_] = model.predict_proba(_safe_indexing(training.X, fold.rows))
    return base_logits(proba)


class _Measurer:
    """Learns the `Measurements` of any of training's rows, on one gauge."""

    def __init__(self, truth: Truth, unit: Unit) -> None:
        training, self.truth, self.gauge = truth.training, truth, None
        self.scopes: Any = np.zeros(len(truth.values), int)
        if unit != "rows":
            self.scopes = 1 + (training.scopes if unit == "scopes" else windows_of(training.times))  # type: ignore[operator, arg-type]
        if (blocks := measured_blocks(training.rows)) and training.n_classes <= MOST_CLASSES:
            self.readings = Readings.of(training.rows, features := plain_features(blocks))
            if self.readings.present.any():
                self.gauge = Gauge.learn(
                    features, self.readings, self.scopes * (training.n_classes + 1) + training.strata
                )

    def __call__(self, rows: Integers) -> Measurements | None:
        if self.gauge is None or not self.readings.present[rows].any():
            return None
        return Measurements.learn(
            self.gauge, self.readings, rows, self.truth.values, self.scopes, self.truth.training.exclusive
        )


def _stages(evidence: Evidence, whole: Flat, fold: Fold, truth: Truth) -> list[Stage]:
    """Each of a fold's scopes, with the words that training would know had it lacked that scope."""
    stages, starts = [], np.cumsum([0, *map(len, fold.held)])
    assert whole.linear is not None
    for start, held in zip(starts, fold.held, strict=False):
        places = np.append(start + np.arange(len(held)), np.arange(starts[-1], len(fold.rows)))
        rows = evidence.rows.take(positions := fold.rows[places])
        if (~rows.empty[: len(held)]).sum() >= FEWEST_ROWS:
            features = (evidence.flat.linear or whole.linear).features
            counts = features.look_up(whole.linear.features, whole.row_counts) - _row_counts(rows, features)
            flat = replace(evidence.flat, row_counts=counts, rows=whole.rows - rows.n_rows)
            learnable = (truth.values[positions] & truth.varies(fold.kept)).any(axis=1)
            stages.append(
                Stage(
                    replace(evidence, flat=flat, rows=rows, logits=evidence.logits[places]),
                    positions,
                    len(held),
                    learnable,
                )
            )
    return stages


def _rehearsed(model: Model, stages: list[Stage], truth: Truth, unit: Unit) -> tuple[Model, Floats]:
    """With the planner that gains most on whole scopes, of those that suit the rows; and each rehearsal's scope."""
    training, kinds = truth.training, {block.kind for block in truth.training.rows.blocks.values()}
    names = ["tags"]
    if training.exclusive:
        clusters: Any = model.measurements and model.flat.rows >= FEW_ROWS and not training.settings.local_columns
        clusters = clusters and all(stage.evidence.measurements for stage in stages) and stages
        only_numbers = is_table(training.rows) and not kinds & {"categories", "embedding"}
        # Held-out rows say nothing of new words, so words keep their planner until held-out scopes speak against it.
        names = ["mixture"] * bool(clusters and (unit != "rows" or not kinds & set(BAGS) or only_numbers))
        names += ["words"] * (not names or (unit != "rows" and not only_numbers))
    found = []
    for name in names:
        planner = PLANNERS[name]
        ways = dict(planner.ways)
        if training.settings.preset == "flat":
            ways = {next(iter(ways)): 1.0}
        elif not stages or (unit == "rows" and name != "mixture" and not (name == "tags" and model.measurements)):
            ways = {max(ways, key=ways.__getitem__): 1.0}
        elif name == "words" and training.each_alike:  # The user asked for equal classes, so the mix is held.
            ways = {way: prior for way, prior in ways.items() if not any(way[1:])}
        if not stages:
            return replace(model, planner=name, rehearsals=Rehearsals.untried(*ways)), np.zeros(0)
        found.append((name, *rehearse(planner, ways, stages, truth, unit)))
    name, table, places = min(found, key=lambda each: each[1].losses[each[1].whole].mean(axis=0).min())
    return replace(model, planner=name, rehearsals=table), places
