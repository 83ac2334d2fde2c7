"""Adapt to one scope: from its rows to its `Scope`, for any planner, and for classes or tags. See `Adapter.adapt`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Protocol, TypeAlias

import numpy as np
from scipy.special import expit

from pp_scope import storage
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.alignment import Inputs, as_inputs, reusable
from pp_scope.features.blocks import BAGS, FeatureRows, places_in
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Data, Labels
from pp_scope.features.labels import class_shares, new_classes_among
from pp_scope.features.outside import OutsideArguments
from pp_scope.features.schema import Schema
from pp_scope.features.tags import read_cells
from pp_scope.inference import METHODS, Posterior, convergence_warning, outside_trusted_range, solve
from pp_scope.io.output import PathLike
from pp_scope.learning.flat import Flat, Linear
from pp_scope.learning.model import Model, Read, Screened, base_classes, strangeness
from pp_scope.learning.outside import hard_answers, with_measured_accuracy
from pp_scope.learning.plan import Evidence, Plan, Planner, Settings, log_proba
from pp_scope.network import Floats, Network, per_class
from pp_scope.network.tags import TagNetworks
from pp_scope.presets import DEFAULT_PRESETS, PRESETS
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import Rows
from pp_scope.scope.solution import OK
from pp_scope.spellings import Classes, Note, written
from pp_scope.target import Target

#: The user's change to a scope's network, before it is solved.
Edit = Callable[[Network], Network]
#: Words or column names; for a matrix, positions, a mask or a slice.
LocalColumns: TypeAlias = Iterable[str | int] | str | int | slice
#: The parameters that say how to read the columns, in the order of `Schema.learn`.
COLUMN_PARAMETERS = ("text_columns", "categorical_columns", "vector_columns", "embeddings", "missing_values")
#: A scope is beyond every rehearsal if its strangeness passes theirs by this much: a column that lies 2.5 times as far
#: from training, a spread that is ten times as narrow, or words that are that much more novel.
_MARGINS = np.array([0.9, 2.3, 0.3])
_BEYOND = (
    "column {} lies far from its values in training. Check its units",
    "its numbers hardly vary. Check its units",
    "most of its words are new",
)


class Adaptable(Protocol):
    """A `ScopeClassifier` or an `Adapter`."""

    def _adapter(self) -> Adapter: ...


@dataclass(frozen=True)
class Adapter:
    """A classifier without scikit-learn's face. It starts quickly, can be sent to a worker, and issues no warning.

    It has the estimator's ``parameters`` and its ``model``. With none, it adapts on top of another model's answers.
    ``with_scopes`` says whether training had several scopes, and ``source`` describes the file that it was fitted on.
    For one run, it has the ``method`` of inference, the classes that the known labels ``added``, and checked ``mixes``.
    """

    parameters: Mapping[str, Any] = field(default_factory=dict)
    model: Model = None  # type: ignore[assignment]  # only until `with_model`
    with_scopes: bool = False
    source: dict[str, Any] = field(default_factory=dict)
    method: str = "ep"
    added: Sequence[Any] = ()
    mixes: Mapping[str | None, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, classifier: Adaptable) -> Adapter:
        """The adapter of a `ScopeClassifier`, as it is now."""
        return classifier._adapter()

    @classmethod
    def load(cls, path: PathLike, embeddings: EmbeddingSource | None = None) -> Adapter:
        """As `pp_scope.load`, for a file that holds a classifier."""
        kind, fields = storage.read(path)
        if kind != "classifier":
            held = "a stream's state" if kind == "stream-state" else "an adapted scope"
            raise InputError(f"{path} holds {held}; this needs the model that it came from")
        model = fields["model"].given(None, embeddings)
        return cls(fields["parameters"], model, fields["with_scopes"], fields.get("source", {}))

    def schema(self, inputs: Inputs) -> Schema:
        """How to read inputs like these."""
        return Schema.learn(inputs, *map(self.parameters.get, COLUMN_PARAMETERS))

    def settings(self, schema: Schema) -> Settings:
        """What learning and adapting are told, checked."""
        given = Settings(**{name: self.parameters[name] for name in vars(Settings()) if name in self.parameters})
        if not isinstance(given.preset, str) or given.preset not in PRESETS:
            raise InputError(f"preset must be one of {', '.join(PRESETS)}; got {given.preset!r}")
        if given.strength is not None and not (isinstance(given.strength, Real) and 0 <= given.strength < np.inf):
            raise InputError(f"strength must be a number, zero or more; got {given.strength!r}")
        if given.C is not None and not (isinstance(given.C, Real) and 0 < given.C < np.inf):
            raise InputError(f"C must be a positive number; got {given.C!r}")
        if not isinstance(given.options, Mapping | None):
            raise InputError(f"options must be a dict; got {given.options!r}")
        local = None if given.local_columns is None else _local_names(given.local_columns, schema)
        return replace(given, local_columns=local, options=given.options or {})

    def with_model(self, inputs: Inputs, classes: Labels | None = None) -> Adapter:
        """With no model, it gets one that reads inputs like these, and has the classes of ``base``, or else these."""
        if self.model:
            return self
        self.need_default("base and base_proba with no training need")
        if (classes := classes if (base := self.parameters.get("base")) is None else base_classes(base)) is None:
            raise InputError("with no model, there must be `base_proba`, `base_logits` or `base_labels` to adapt")
        return replace(self, model=Model(self.schema(inputs), Target(classes), base=base))

    def need_default(self, subject: str) -> None:
        """Refuse the paper's presets."""
        if (preset := self.parameters.get("preset", "auto")) not in DEFAULT_PRESETS:
            raise InputError(f"{subject} the preset 'auto' or 'flat'; got {preset!r}")

    def parse(self, X: Data, given: OutsideArguments | None, **columns: Any) -> tuple[Adapter, Rows]:
        """An adapter that is sure to have a model, and `Rows.parse` for it."""
        adapter = self
        if not self.model:
            named = given.classes() if given and self.parameters.get("base") is None else None
            adapter = self.with_model(as_inputs(X := reusable(X)), named)
        return adapter, Rows.parse(adapter.model, X, given, **columns)

    def for_run(self, rows: Rows, method: str, note: Note, labels: Mapping[Any, Any] | None = None) -> Adapter:
        """For all the scopes of a run, so that bad arguments fail before any, and all spell the new classes alike.

        If ``rows`` are only a chunk, ``labels`` are the `Rows.labels_in_reach` of all of them.
        """
        if method not in METHODS:
            raise InputError(f"`method` must be one of {', '.join(METHODS)}; got {method!r}")
        model = self.with_model(rows.inputs, rows.classes).model
        added = []
        self.settings(model.schema)
        if rows.new_classes:
            self.need_default("`new_classes` needs")
            added = new_classes_among((labels or rows.labels_in_reach()).values(), model.classes, note)
        mixes = {name: class_shares(mix, model.classes, added) for name, mix in rows.mixes.items()}
        return replace(self, model=model, method=method, added=added, mixes=mixes)

    def adapt(self, rows: Rows, read: Read | None = None, edit: Edit | None = None) -> Scope:
        """To one scope's rows, which may be ``read`` already. The warnings are in the scope's ``notices``."""
        # 1. Parse. The one parser has checked the rows. Their labels may add classes to this scope.
        model, known, strangers, mix = self._labelled(rows)

        # 2. Features, without any codes for a missing value.
        features, terms = read if read and not model.added else model.read(rows.inputs)
        screened = model.screen(features)

        # 3. Flat logits.
        outside = rows.outside and with_measured_accuracy(rows.outside, known)
        flat_proba = model.flat_proba(logits := model.logits(terms, outside), outside)
        if is_mended := screened.rows is not features:
            logits = model.logits(terms := model.flat.terms(screened.rows), outside)

        # 4. Known labels, and all else that is known of the scope.
        settings = self.settings(model.schema)
        if model.added and settings.preset == "flat":  # It learns new classes from the labels, but its rows stay apart.
            settings = replace(settings, preset="auto", strength=0.0)
        evidence = Evidence(
            settings,
            model.target,
            model.flat,
            model.measurements,
            screened.rows,
            logits,
            known=known,
            added=model.added,
            class_mix=mix,
            aside=screened.aside,
            edited=edit is not None,
        )
        if not model.target.exclusive and rows.labels():
            evidence = replace(evidence, known_tags=read_cells([rows.known], model.classes, "known_labels").matrix)
        if outside and not model.estimated:
            evidence = replace(
                evidence,
                from_base=True,
                answers=hard_answers(outside),
                base_accuracy=outside.accuracy,
                unanswered=outside.unanswered,
            )

        # 5. Plan, as the most similar rehearsals advise.
        planner, table = model.planner_for(evidence)
        advice = table.advise(planner.signs, planner.blends)
        plan = planner.plan(*table.way(advice))
        plan = plan if edit is None else _edited(plan, edit)

        # 6. Infer.
        posterior, marginals = _solved(plan.network, self.method)
        if posterior.converged and edit is None and (instead := planner.revised(plan, marginals)):
            plan = instead
            posterior, marginals = _solved(plan.network, self.method)

        # 7. Calibrate, and keep what explanations and health will need.
        scope = _unadapted(model, planner, plan, posterior, flat_proba)
        if posterior.converged and (is_mended or not plan.back_off):
            _calibrate(scope, planner, plan, marginals)
        _clamp(scope)
        scope.terms, scope.strangers = terms, strangers
        if table is model.rehearsals and len(table.kinds) and not evidence.from_base:
            stayed = scope.status != OK or type(planner) is Planner
            scope.advice = replace(advice, weights=np.eye(len(advice.weights))[0]) if stayed else advice
        _note_findings(scope, planner, screened)
        return scope

    def flat_proba(self, rows: Rows) -> Floats:
        """The probabilities before adapting. Warnings are added to the rows' ``notices``."""
        features, terms = self.model.read(rows.inputs)
        for notice in features.notices:
            rows.note(notice)
        return self.model.flat_proba(self.model.logits(terms, rows.outside), rows.outside)

    def _adapter(self) -> Adapter:
        return self

    def _labelled(self, rows: Rows) -> tuple[Model, dict[int, int], dict[int, str], Any]:
        """The model with those of the run's new classes that this scope's labels name; the labels as its positions; the
        labels that are no class; and the mix over its classes.
        """
        old, labels = len(self.model.classes), rows.labels() if self.model.target.exclusive else {}
        find = Classes([*self.model.classes.tolist(), *self.added]).find if labels else str
        places: dict[int, Any] = {row: place for row, label in labels.items() if (place := find(label)) is not None}
        own = sorted({*range(old), *places.values()})
        known = {row: own.index(place) for row, place in places.items()}
        # A stream's remembered label that is no class was named in its own run.
        strangers = {row: written(labels[row]) for row in labels if row not in known and rows.positions[row] >= 0}
        if (mix := self.mixes.get(rows.scopes[0], self.mixes.get(None))) is not None:
            # A new class that the mix leaves out gets its share of the known labels.
            left = np.isnan(mix := mix[own]) * np.bincount([*known.values()], minlength=len(own)) / (len(known) + old)
            mix = np.nan_to_num(mix) / np.nansum(mix) * (1 - left.sum()) + left
        return self.model.with_classes([self.added[place - old] for place in own[old:]]), known, strangers, mix


def _edited(plan: Plan, edit: Edit) -> Plan:
    """With the user's network. Further rows get the mean of whatever it did to the global scores."""
    if isinstance(planned := plan.network, TagNetworks):
        raise InputError("tags take no edit of their networks")
    network = edit(planned.replace()) if callable(edit) else None
    if not isinstance(network, Network):
        raise InputError("`edit` must be a function from a Network to a Network; it must return network.replace(...)")
    network = network.replace()  # An edit in place would leave what was derived from the old values.
    shapes = {(each.logits.shape, each.mixture and each.mixture.points.shape) for each in (network, planned)}
    if len(shapes) > 1 or network.n_features < planned.n_features:
        raise InputError(
            f"`edit` was given a {planned!r} and returned a {network!r}. Keep the rows and classes, put new features "
            "after the old, and turn a feature off by a prior variance of zero. It may change a mixture's priors, but "
            "cannot add or remove a mixture, or its directions"
        )
    change = per_class(network.global_scores) - per_class(planned.global_scores)
    calibration = plan.calibration
    if (weights := network.row_weights).any():
        calibration = replace(calibration, network_offset=calibration.network_offset + weights @ change / weights.sum())
    else:
        calibration = replace(calibration, flat_offset=calibration.flat_offset + change.mean(axis=0))
    return replace(plan, network=network, calibration=calibration)


def _solved(network: Network | TagNetworks, method: str) -> tuple[Posterior, Floats]:
    """The posterior, and the log of its marginals. For tags it has a column for each, and is as good as the worst."""
    if isinstance(network, Network):
        return (posterior := solve(network, method)), log_proba(posterior.proba)
    if not network.coupling_strength:
        none = np.zeros((network.n_features, len(network)))
        proba = np.where(np.isnan(network.known), expit(network.log_odds), network.known)
        return Posterior(proba, none, none, None, None, method), network.log_odds
    networks = [network[tag] for tag in range(len(network))]
    if method == "ep":
        from pp_scope.inference.ep import solve_together

        each = solve_together(networks)
    else:
        each = [solve(own, method) for own in networks]
    posterior = replace(
        min(each, key=lambda found: (found.converged, -found.iterations)),
        proba=np.column_stack([found.proba[:, 1] for found in each]),
        weight_mean=np.column_stack([found.weight_mean for found in each]),
        weight_variance=np.column_stack([found.weight_variance for found in each]),
        repairs=sum(found.repairs for found in each),
    )
    return posterior, np.hstack([np.diff(log_proba(found.proba)) for found in each])


def _unadapted(model: Model, planner: Planner, plan: Plan, posterior: Posterior, flat_proba: Floats) -> Scope:
    """The scope as it stands if adapting backs off or fails."""
    evidence, flat = planner.evidence, model.flat
    failure = convergence_warning(posterior)
    counts, names = np.zeros(plan.network.n_features, int), plan.local.names
    if flat.linear:
        counts[: len(names)] = plan.local.look_up(flat.linear.features, flat.row_counts)
    return Scope(
        flat_proba.copy(),
        flat_proba,
        "not converged" if failure else f"backed off: {plan.back_off}",
        plan.network,
        posterior,
        Predictor(model, from_base=evidence.from_base, base_accuracy=evidence.base_accuracy),
        names + [f"(added feature {number})" for number in range(len(counts) - len(names))],
        counts,
        _unseen_share(evidence.rows, flat) if flat.linear else None,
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
    network, posterior = plan.network, scope.posterior
    shared = getattr(network, "shared", network)
    calibration = planner.calibration(plan, marginals)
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
    scope.status = OK
    scope.proba = planner.evidence.target.link(calibration.after(marginals, network.row_weights))
    alone = (network.row_weights == 0) & (np.abs(scope.proba - scope.flat_proba).max(axis=1) < 1e-4)
    scope.proba[alone] = scope.flat_proba[alone]  # Rounding must not tip a row that is outside the network.
    if doubt := outside_trusted_range(shared, posterior):
        scope.notices += (ScopeWarning(doubt),)


def _clamp(scope: Scope) -> None:
    """A known label is certain."""
    if isinstance(network := scope.network, TagNetworks):
        scope.proba = np.where(np.isnan(network.known), scope.proba, network.known)
    else:
        for row, label in network.known_labels.items():
            scope.proba[row] = np.arange(network.n_classes) == label


def _note_findings(scope: Scope, planner: Planner, screened: Screened) -> None:
    """Keep what stood out in the scope's rows: how they moved, the alerts of its health, and warnings."""
    model, rows = scope.predictor.model, screened.rows
    is_own = not scope.predictor.from_base
    scope.alerts = screened.alerts
    if model.measurements:
        posterior = scope.posterior if scope.status == OK else None
        scope.moved = model.measurements.moved(rows, screened.aside, scope.network, posterior)
    elif is_own and scope.new_share == 1 and not model.schema.embedder:
        apart = "the scope shares no word or feature with training, so nothing ties its rows to the classes"
        scope.notices += (ScopeWarning(apart),)
    if is_own and (limits := model.rehearsals.limits) is not None:
        figures, column = strangeness(rows, screened.aside, model.flat.ranges)
        if (beyond := np.append(figures, [planner.novelty or 0.0]) > limits + _MARGINS).any():
            scope.beyond = True
            scope.alerts += (
                f"The scope is unlike anything in training: {_BEYOND[beyond.argmax()].format(column)}. "
                "Its error is unknown, so no row passes review until some random rows are labelled.",
            )
    # Where held-out scopes had passages of their own, such as a form's headings, one more is no news.
    if planner.passage and not model.rehearsals.passages:
        scope.alerts += (
            f"{planner.passage[1]:,} rows repeat a passage that training never had (“{planner.passage[0]} …”), "
            "which may sway their labels. If it is a footer or a link, cut it from the texts.",
        )
        scope.notices += (ScopeWarning(scope.alerts[-1]),)


def _unseen_share(rows: FeatureRows, flat: Flat) -> float:
    """The share of the rows' words and categories, counted once a row, that training never saw."""
    seen = total = 0
    for key, block in rows.blocks.items():
        if block.kind in (*BAGS, "categories"):
            total += block.values.nnz
            if key in flat.vocabulary:
                seen += int(block.row_counts @ (places_in(flat.vocabulary[key][0], block.names) >= 0))
    return (total - seen) / max(total, 1)


def _local_names(columns: LocalColumns, schema: Schema) -> list[str | int]:
    """Positions become the names of their features. Any word is allowed, since a scope may yet bring it."""
    known: Sequence[str | int] = schema.numeric or range(schema.numbers.width if schema.numbers else 0)
    if isinstance(columns, slice):
        if not schema.is_matrix:
            raise InputError("local_columns can be a slice only for a matrix; list the words or columns")
        return list(known[columns])
    names: list[Any] = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not schema.is_matrix:
        return [str(name) for name in names]
    if np.asarray(names).dtype == bool and len(names) == len(known):
        names = np.flatnonzero(names).tolist()
    for name in names:
        if not (-len(known) <= int(name) < len(known) if isinstance(name, Integral) else name in schema.numeric):
            raise InputError(f"local_columns names {name!r}, which is none of the {len(known)} columns of X")
    return [known[int(name)] if isinstance(name, Integral) else name for name in names]
