"""All that training leaves behind, as plain values. It is the thing that is saved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment, Inputs
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Classifier, Data, Integers, Labels
from pp_scope.features.labels import with_new
from pp_scope.features.meta import as_pages
from pp_scope.features.numeric import Numeric
from pp_scope.features.outside import Outside, OutsideArguments
from pp_scope.features.schema import Schema
from pp_scope.io.progress import Progress, silent
from pp_scope.learning.flat import Flat, Terms, fingerprints
from pp_scope.learning.gauge import Readings
from pp_scope.learning.mixture import FEWEST_ROWS, MixturePlanner, UntrainedPlanner
from pp_scope.learning.outside import as_given, outside_logits, with_absent
from pp_scope.learning.paper import Paper, PaperPlanner
from pp_scope.learning.plan import Evidence, Planner
from pp_scope.learning.rehearsals import Rehearsals
from pp_scope.learning.space import Measurements
from pp_scope.learning.tags import TagPlanner
from pp_scope.learning.words import WordPlanner
from pp_scope.network import Floats
from pp_scope.target import Target

PLANNERS: dict[str, type[Planner]] = {"words": WordPlanner, "mixture": MixturePlanner, "tags": TagPlanner}
#: With nothing rehearsed, words are coupled gently, and the scope's own rows judge its class mix.
GENTLE = Rehearsals.untried((1, 0, 1))


class Read(NamedTuple):
    """The features of some rows, and what our own flat model says of them, if there is one."""

    rows: FeatureRows
    terms: Terms | None = None

    def take(self, positions: Integers) -> Read:
        """The rows at these positions."""
        return Read(self.rows.take(positions), self.terms and self.terms.take(positions))


@dataclass(frozen=True)
class Model:
    """How to read rows, their flat logits, and how to adapt to a scope of them.

    Attributes
    ----------
    planner, rehearsals
        One of `PLANNERS`, and what came of trying its ways on held-out rows. The ``paper``'s presets have neither.
    validation
        That in words and plain values, for the user.
    base
        The user's own classifier, which is never saved. If it was ``estimated`` by `fit`, it was rehearsed too.
    added
        The number of classes, the last ones, that a scope's known labels added to training's.
    live
        The ways to answer row by row, at the shares that held-out scopes earned them.
    """

    schema: Schema
    target: Target
    flat: Flat = field(default_factory=Flat)
    planner: str = "words"
    rehearsals: Rehearsals = GENTLE
    measurements: Measurements | None = None
    paper: Paper | None = None
    validation: dict[str, Any] | None = None
    base: Classifier | None = None
    estimated: bool = False
    added: int = 0
    live: Floats | None = None

    @property
    def classes(self) -> Labels:
        """In the order of the columns of any probabilities."""
        return self.target.classes

    @property
    def trained_classes(self) -> Labels:
        """Without those that a scope added."""
        return self.classes[: len(self.classes) - self.added]

    @property
    def numerics(self) -> dict[str, Numeric]:
        """How each block of numbers was standardised."""
        plain = {"numbers": self.schema.numbers} if self.schema.numbers else {}
        return plain | {f"numbers:{name}": numeric for name, numeric in self.schema.measured.items()}

    def with_classes(self, new: Sequence[Any]) -> Model:
        """With further classes, which the flat model never predicts."""
        if not new:
            return self
        return replace(
            self, target=Target(with_new(self.classes, new)), flat=self.flat.with_classes(len(new)), added=len(new)
        )

    def given(self, base: Classifier | None = None, embeddings: EmbeddingSource | None = None) -> Model:
        """With what a file cannot hold: the user's own classifier, and the embedding function or its new folder."""
        # scikit-learn's ensembles fit their members on the positions of the classes.
        own = self.trained_classes
        if base is not None and not self.target.exclusive:
            raise InputError("a model of tags starts from its own flat model, and takes no other classifier's answers")
        if base is not None and list(own) not in (list(found := base_classes(base)), list(range(len(found)))):
            raise InputError(f"base has the classes {found.tolist()}, not {own.tolist()}")
        schema = self.schema if embeddings is None else self.schema.with_embeddings(embeddings)
        return replace(self, schema=schema, base=self.base if base is None else base)

    def outside(self, X: Data, given: OutsideArguments | None, rows: Alignment) -> Outside | None:
        """What the user's own model says about X, checked, if there is one. Only ``base`` looks at X."""
        if given:
            if self.estimated:
                raise InputError("this model was rehearsed with its own `estimator`, so it takes no other answers")
            return given.read(self.trained_classes, rows)
        if self.base is not None:
            return OutsideArguments(self.base.predict_proba(X)).read(base_classes(self.base), replace(rows, index=None))
        if self.estimated:
            raise InputError("a file holds no code: pass this model's fitted estimator_ to load() as `estimator`")
        if self.flat.linear is None:
            raise InputError("this model adapts another classifier: pass base_proba, or base to load()")
        return None

    def read(self, inputs: Inputs, progress: Progress = silent, shift: dict[str, Floats] | None = None) -> Read:
        """The features of rows that may belong to many scopes, moved by any ``shift``, and our own flat logits."""
        rows = self.flat.expand(self.schema.read(inputs, progress)).moved(shift or {})
        rows = as_pages(rows) if self.paper and self.paper.options.html else rows
        return Read(rows, self.flat.terms(rows) if self.flat.linear else None)

    def logits(self, terms: Terms | None, outside: Outside | None) -> Floats:
        """The logits before adapting: our own, or the other model's."""
        if outside is None:
            assert terms is not None
            return terms.logits
        kept = len(self.trained_classes)
        logits = with_absent(outside_logits(outside, kept, terms.logits[:, :kept] if terms else None), self.added)
        return logits + self.estimated * self.flat.class_offset

    def flat_proba(self, logits: Floats, outside: Outside | None) -> Floats:
        """From those logits."""
        proba = self.target.link(logits)
        return proba if outside is None or self.estimated * np.any(self.flat.class_offset) else as_given(proba, outside)

    def planner_for(self, evidence: Evidence) -> tuple[Planner, Rehearsals]:
        """The planner that suits this scope, and the rehearsals that bear on it."""
        settings, kind, table = evidence.settings, PLANNERS[self.planner], self.rehearsals
        if self.paper:
            return PaperPlanner(evidence, self.paper), GENTLE
        if kind is TagPlanner:
            return TagPlanner(evidence), table
        if settings.preset == "flat" or (settings.strength == 0 and not evidence.known):
            return Planner(evidence), table
        by_words = settings.strength == 0 or settings.local_columns
        if self.flat.linear is None and not by_words and (untrained := UntrainedPlanner.of(evidence)):
            return untrained, GENTLE
        if kind is WordPlanner:
            return WordPlanner(evidence), GENTLE if evidence.from_base else table
        assert self.measurements is not None
        present = Readings.of(evidence.rows, self.measurements.gauge.features).present & ~np.asarray(evidence.aside)
        if not by_words and present.sum() >= FEWEST_ROWS:
            # Another model cannot be asked again about rows that were moved back, so that way is ruled out.
            closed = evidence.from_base & (table.ways[:, 0] > 0)
            return MixturePlanner(evidence), replace(table, priors=table.priors * ~closed) if closed.any() else table
        return WordPlanner(evidence) if by_words or evidence.known else Planner(evidence), GENTLE

    def seen_share(self, terms: Terms) -> float | None:
        """The share of these rows that training had too, or None if the model does not know."""
        known = self.flat.fingerprints
        return None if known is None else float(np.isin(fingerprints(terms.features), known).mean())


def base_classes(base: Classifier) -> Labels:
    """The classes of the user's own classifier, if it can serve as ``base``."""
    if not hasattr(base, "predict_proba"):
        raise InputError("base must have predict_proba; wrap it in scikit-learn's CalibratedClassifierCV")
    if not hasattr(base, "classes_"):
        raise InputError("base must be fitted already, since it is never refitted")
    return np.asarray(base.classes_)
