"""One adapted scope: its labels, and what was learned. Imports no JAX until it is audited."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.inference import Posterior
from pp_scope.io.output import PathLike
from pp_scope.network import Floats, Network
from pp_scope.scope.explanation import explain_row, feature_table
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.suggestions import suggest_rows
from pp_scope.storage import archive

OK = "ok"


@dataclass(repr=False, eq=False)
class Scope:
    """The result of `ScopeClassifier.adapt`.

    Attributes
    ----------
    proba, flat_proba
        (n, K) probabilities after and before adapting, in the order of ``classes``.
    status
        "ok", or why ``proba`` is the flat model's.
    network, posterior
        Eq. 2 for this scope, and EP's raw marginals, before calibration.
    predictor
        What `predict` needs, and no more. It can be saved alone.
    local_names, training_counts
        Each local feature's name, and the number of training rows that held it.
    new_share
        The share of the scope's words and categories, counted once a row, that training never saw.
    global_features
        The flat model's features of each row, for `explain`.
    notices
        The warnings that adapting gave. They are not saved.
    """

    proba: Floats
    flat_proba: Floats
    status: str
    network: Network
    posterior: Posterior
    predictor: Predictor
    local_names: list[str]
    training_counts: Any
    new_share: float | None
    global_features: sparse.csr_array | None
    notices: tuple[Warning, ...] = ()

    def __repr__(self) -> str:
        return f"Scope({len(self.proba)} rows, {self.network.n_features} local features, {self.status})"

    @property
    def classes(self) -> Any:
        return self.predictor.model.classes

    @property
    def labels(self) -> Any:
        return self.classes[self.proba.argmax(axis=1)]

    @property
    def flat_labels(self) -> Any:
        return self.classes[self.flat_proba.argmax(axis=1)]

    @property
    def converged(self) -> bool:
        return self.posterior.converged

    @property
    def class_mix(self) -> dict[Any, float]:
        """The estimated share of each class."""
        return dict(zip(self.classes.tolist(), self.proba.mean(axis=0).tolist(), strict=True))

    def summary(self) -> dict[str, Any]:
        """The scope in a few plain values, fit for JSON."""
        return {
            "rows": len(self.proba),
            "status": self.status,
            "converged": self.converged,
            "sweeps": self.posterior.iterations,
            "residual": self.posterior.residual if np.isfinite(self.posterior.residual) else None,
            "repairs": self.posterior.repairs,
            "strength": round(self.network.coupling_strength, 6),
            "local_features": self.network.n_features,
            "unseen_features": None if self.new_share is None else int((self.training_counts == 0).sum()),
            "new_share": self.new_share,
            "known_labels": len(self.network.known_labels),
            "changed": int((self.labels != self.flat_labels).sum()),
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

    def explain(self, row: int, against: Any = None) -> pd.DataFrame:
        """What moved this row: ``contribution`` sums to the log-odds of its label against another class.

        That class is ``against``, or else the flat label if adapting changed it, or else the runner-up.
        ``attrs`` holds ``label``, ``against`` and ``score``, the sum.
        """
        return explain_row(self, row, against)

    def suggest(self, n: int = 10, among: Any = None) -> Any:
        """The positions of the ``n`` rows most worth labelling next, the best first, ``among`` those given."""
        return suggest_rows(self, n, among)

    def report(self, path: PathLike, X: Any, ids: Any = None) -> None:
        """Write the page of ``predict --report``. A scope keeps no text, so pass its ``X`` again."""
        from pp_scope.reports.predict import write_scope_report

        write_scope_report(path, self, X, ids)

    def predict_proba(self, X: Any, base_proba: Any = None) -> Floats:
        """Further rows of this scope, each alone, from the learned weights."""
        return self.predictor.predict_proba(X, base_proba)

    def predict(self, X: Any, base_proba: Any = None) -> Any:
        return self.predictor.predict(X, base_proba)

    def audit(self, **options: Any) -> Any:
        """Check EP against NUTS on this scope's network. ``options`` go to `pp_scope.audit.audit`."""
        from pp_scope.audit import audit

        given: dict[str, Any] = {
            "posterior": self.posterior,
            "class_names": [str(name) for name in self.classes],
            "feature_names": self.local_names,
        }
        return audit(self.network, **(given | options))

    def save(self, path: PathLike) -> None:
        """Write the whole scope, with each row's features. ``predictor.save`` writes only what serving needs."""
        archive.save(self, path)

    def use_base(self, base: Any) -> None:
        self.predictor.use_base(base)
