"""One adapted scope: its labels, and what was learned. Imports no JAX until it is audited."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pp_scope import storage
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.alignment import Alignment, Inputs, take
from pp_scope.features.kinds import Data, Integers, KnownLabels, Labels, Mask, PerRow
from pp_scope.features.schema import as_text
from pp_scope.io.output import PathLike
from pp_scope.network import Floats
from pp_scope.reports.digest import digest, lines
from pp_scope.scope.explanation import explain_row, feature_table, main_reasons
from pp_scope.scope.groups import EXAMPLES, new_groups, unfamiliar
from pp_scope.scope.health import Health, scope_health, scope_review
from pp_scope.scope.live import Live
from pp_scope.scope.rows import plain_inputs
from pp_scope.scope.shift import shift_table
from pp_scope.scope.solution import Solution
from pp_scope.scope.suggestions import suggest_rows


class Scope(Solution):
    """The result of `ScopeClassifier.adapt`, or of `TagClassifier.adapt`, whose classes are tags.

    A row with tags counts as wrong, in ``confidence``, `health` and review, if any of them is wrong or missing.

    Attributes
    ----------
    proba, flat_proba
        (n, K) probabilities after and before adapting, in the order of ``classes``.
    status, account
        "ok", or why ``proba`` is the flat model's; and what adapting did, in a sentence.
    network, posterior
        Eq. 2 for this scope, and EP's marginals, of which ``proba`` is a tempered form. For tags, ``network[t]``
        is that of tag t, and the posterior has a column for each.
    predictor
        What `predict` needs, and no more. It can be saved alone.
    local_names, training_counts
        Each local feature's name, and the number of training rows that held it.
    new_share
        The share of the scope's words and categories, counted once a row, that training never saw.
    terms
        The flat model's features of each row, for `explain`.
    advice
        How like each rehearsal the scope is, and the ways in which they advised adapting it.
    novelty, alerts, beyond
        How unlike training its words are, from 0 to 1; what stood out in its rows; whether no rehearsal is like it.
    notices
        The warnings that adapting gave. They are not saved.
    empty, aside, unanswered
        Masks of the rows that hold no feature, that an idle device wrote, and that an outside model failed on.
    answers
        The class position of each row's hard answer, or −1; None without ``base_labels``.
    strangers
        {row: label} for the known labels that are no class. Those rows are predicted, and go to review.
    moved
        A summary of its measurements, for `shift` and the report.
    """

    def __repr__(self) -> str:
        learned = "measurements" if self.network.mixture else f"{self.network.n_features} local features"
        return f"Scope({len(self.proba)} rows, {learned}, {self.status})"

    def summary(self) -> dict[str, object]:
        """The scope in a few plain values, fit for JSON."""
        return {
            "rows": len(self.proba),
            "status": self.status,
            "converged": self.converged,
            "sweeps": self.posterior.iterations,
            "residual": self.posterior.residual if np.isfinite(self.posterior.residual) else None,
            "repairs": self.posterior.repairs,
            "strength": self.network.coupling_strength,
            "local_features": self.network.n_features,
            "unseen_features": None if self.new_share is None else int((self.training_counts == 0).sum()),
            "new_share": self.new_share,
            "known_labels": len(self.network.known_labels),
            "changed": int(self.changed.sum()),
            "class_mix": {str(name): share for name, share in self.class_mix.items()},
        }

    def features(self) -> pd.DataFrame:
        """Each local feature's counts, prior and posterior, the most influential first.

        ``favours`` is the class that the weight speaks for, ``weight`` its posterior mean for that class, and
        ``influence`` the logits that it adds to that class over all rows. Weights are λ of Eq. 2: offsets to
        γ, and with two classes, half a log-odds for the second. With more, each class has its own columns.
        A posterior is never narrower than its prior, so its width is no measure of evidence.
        """
        return feature_table(self)

    def shift(self) -> pd.DataFrame:
        """How far each measurement moved in this scope, the furthest first.

        ``expected`` is its mean in training under this scope's class mix, ``found`` its mean here, and ``shift`` the
        difference, in the column's own units. ``standard_error`` allows for sampling and for doubt about the class
        mix, and ``certainty`` is the probability that the shift has the right sign. ``size`` is the shift in standard
        deviations within a class, and ``usual_size`` is that of the training scopes, if there were several.
        """
        return shift_table(self)

    def explain(self, row: int, against: Hashable | None = None, *, tag: Hashable | None = None) -> pd.DataFrame:
        """What moved this row: ``contribution`` sums to the log-odds of its label against another class.

        That class is ``against``, or else the flat label if adapting changed it, or else the runner-up.
        ``attrs`` holds ``label``, ``against`` and ``score``, the sum.
        With tags it is the log-odds of one ``tag``: by default one that adapting changed, or else the most probable.
        ``attrs`` then holds ``tag``, ``score`` and ``threshold``, the score from which the row has the tag.
        """
        return explain_row(self, row, against if tag is None else tag)

    def reasons(self, row: int, n: int = 3) -> str:
        """The ``n`` features that speak most for this row's label, in a short sentence."""
        return main_reasons(self, row, n)

    def health(self, random_labels: KnownLabels | None = None, among: ArrayLike | None = None) -> Health:
        """How far to trust the labels: ``expected_error``, its 90% ``error_interval``, and a list of ``alerts``.

        ``basis`` says what the figure rests on, and ``class_mix_intervals`` bounds each class's share.
        ``random_labels`` is {row position: true label} for rows drawn at random, and not given as known labels.
        With them all is measured. ``among`` names the rows to judge, if not all.
        """
        return scope_health(self, random_labels, among)

    def needs_review(
        self, max_error: float = 0.05, among: ArrayLike | None = None, random_labels: KnownLabels | None = None
    ) -> Mask:
        """Whether a person should see each row (of those ``among``), so that the rest have about this error.

        With ``random_labels``, as for `health`, the rest have at most this error with 90% confidence, whatever the
        model; a dict of them may also stand second. If no row can pass, a warning says what error would let half.
        """
        if isinstance(among, Mapping) and random_labels is None:
            among, random_labels = None, among
        review = scope_review(self, random_labels, among)
        marks = review.marks(max_error)
        if max_error and (shortfall := review.shortfall(max_error)):
            warnings.warn(shortfall, ScopeWarning, stacklevel=2)
        return marks

    def review_curve(self, random_labels: KnownLabels | None = None, among: ArrayLike | None = None) -> pd.DataFrame:
        """The share of the rows that is ``automated``, the most confident first, against their expected ``error``.

        ``rows`` counts them, and ``max_error`` is the least at which `needs_review` passes them. With ``random_labels``
        the error is measured, on as many as the column of that name says, and ``max_error`` is guaranteed.
        """
        return scope_review(self, random_labels, among).curve()

    @property
    def unfamiliar(self) -> Floats:
        """For each row, how likely it is to be of no known class. It ranks rows well, but is only roughly a chance."""
        return unfamiliar(self)

    def new_groups(self, X: Data | None = None) -> pd.DataFrame:
        """The groups of rows that fit no class, the largest first. Most scopes have none.

        Each has its number of ``rows``, the ``words`` or measurements that mark it, the class that it is ``taken_for``,
        and the positions of its ``members``. ``examples`` are the most typical: their texts if ``X`` is given again,
        and else their positions. To learn a group, label a few of its rows and adapt with ``new_classes=True``.
        """
        inputs, table = None if X is None else self._inputs(X), []
        for rows, words in new_groups(self):
            first = rows[:EXAMPLES]
            examples = first.tolist() if inputs is None else lines(take(inputs, first), self.model.schema)
            table.append((len(rows), words, examples, pd.Series(self.labels[rows]).mode()[0], np.sort(rows)))
        return pd.DataFrame(table, columns=["rows", "words", "examples", "taken_for", "members"]).astype({"rows": int})

    def doubted(self) -> Integers:
        """The positions of the rows whose label differs from their hard answer, the most doubted first."""
        if self.answers is None:
            raise InputError("this scope has no hard answers to doubt; adapt with base_labels")
        rows = np.flatnonzero((self.answers >= 0) & (self.answers != self.proba.argmax(axis=1)))
        return rows[np.argsort(self.proba[rows, self.answers[rows]], kind="stable")]

    def suggest(self, n: int = 10, among: ArrayLike | None = None) -> Integers:
        """The positions of the ``n`` rows most worth labelling next, the best first, ``among`` those given."""
        return suggest_rows(self, n, among)

    def report(self, path: PathLike, X: Data, ids: PerRow | None = None) -> None:
        """Write the page of ``predict --report``. A scope keeps no text, so pass its ``X`` again."""
        from pp_scope.reports.predict import write_report

        inputs, n, summary = self._inputs(X), len(self.proba), self.summary()
        names = range(n) if ids is None else list(map(as_text, Alignment.of(X, n).align(ids, "ids")))
        details = summary | {"report": digest(self, inputs, names, self.review_curve())}
        fields = {"name": "all", "failed": False, "warnings": self.notices, "details": details, "health": self.health()}
        write_report(path, [SimpleNamespace(**summary, **fields)])

    def predict_proba(
        self,
        X: Data,
        base_proba: PerRow | None = None,
        *,
        base_labels: PerRow | None = None,
        base_logits: PerRow | None = None,
    ) -> Floats:
        """Further rows of this scope, each alone, from the learned weights."""
        return self.predictor.predict_proba(X, base_proba, base_labels=base_labels, base_logits=base_logits)

    def predict(
        self,
        X: Data,
        base_proba: PerRow | None = None,
        *,
        base_labels: PerRow | None = None,
        base_logits: PerRow | None = None,
    ) -> Labels:
        """The most probable class under `predict_proba`."""
        return self.predictor.predict(X, base_proba, base_labels=base_labels, base_logits=base_logits)

    def audit(
        self, *, table: pd.DataFrame | None = None, tags: Iterable[Hashable] | None = None, **options: Any
    ) -> Any:
        """Check ``proba`` and ``labels`` against a sampler. ``options`` go to `pp_scope.audit.audit`.

        ``table`` is what `predict` or ``to_frame`` made of the scope's rows. Its columns are then checked instead.
        Tags are checked one by one, and the verdict is the worst of theirs. By default it takes five ``tags``: any
        whose output does not follow from EP's answer, and then those that coupling moved most.
        """
        from pp_scope.scope.auditing import audit_scope

        return audit_scope(self, table, tags, options)

    def live(self) -> Live:
        """Go on from here row by row, as further rows of this scope arrive."""
        return Live.after(self)

    def save(self, path: PathLike) -> None:
        """Write the whole scope, with each row's features. ``predictor.save`` writes only what serving needs."""
        storage.save(path, "scope", self)

    def _inputs(self, X: Data) -> Inputs:
        if (n := (inputs := plain_inputs(X, self.model.schema)).shape[0]) != len(self.proba):
            raise InputError(f"the scope has {len(self.proba)} rows, but X has {n}; pass the X that it was adapted to")
        return inputs


#: What `TagClassifier.adapt` returns.
TagScope = Scope
