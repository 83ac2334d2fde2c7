"""All that training leaves behind, as plain values: the thing that is saved, and that reads a scope's rows.

Reading finds what is wrong with their numbers: codes for a missing value, rows that an idle device wrote, other units.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment, Inputs
from pp_scope.features.blocks import FeatureRows, as_dense
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Classifier, Data, Integers, Labels, Mask
from pp_scope.features.labels import with_new
from pp_scope.features.meta import as_pages
from pp_scope.features.numeric import Numeric
from pp_scope.features.outside import Outside, OutsideArguments
from pp_scope.features.schema import Schema
from pp_scope.io.progress import Progress, silent
from pp_scope.learning.flat import Flat, Terms, fingerprints
from pp_scope.learning.gauge import SAMPLE_ROWS, Readings
from pp_scope.learning.mixture import FEWEST_ROWS, MixturePlanner, UntrainedPlanner
from pp_scope.learning.outside import as_given, outside_logits, with_absent
from pp_scope.learning.paper import Paper, PaperPlanner
from pp_scope.learning.plan import Evidence, Planner, Rehearsals
from pp_scope.learning.space import Measurements
from pp_scope.learning.tags import TagPlanner
from pp_scope.learning.words import WordPlanner
from pp_scope.network import Floats
from pp_scope.target import Target

PLANNERS: dict[str, type[Planner]] = {"words": WordPlanner, "mixture": MixturePlanner, "tags": TagPlanner}
#: With nothing rehearsed, words are coupled gently, and the scope's own rows judge its class mix.
GENTLE = Rehearsals.untried((1, 0, 1))
#: A value or a row is repeated on purpose if it stands this many times, and this many times as often as is usual.
_OFTEN = 3
#: A code lies outside training's range, and apart from its column's other values, by this share of that range.
_APART = 0.1
#: A column's reach is this quantile of its distance from training's mean. The spread of a constant column is the next.
_MOST, _LEAST_SPREAD = 0.75, 0.1


class Read(NamedTuple):
    """The features of some rows, and what our own flat model says of them, if there is one."""

    rows: FeatureRows
    terms: Terms | None = None

    def take(self, positions: Integers) -> Read:
        """The rows at these positions."""
        return Read(self.rows.take(positions), self.terms and self.terms.take(positions))

    def unexplained(self) -> Read:
        """With the logits but not their parts, which only explanations need. It is much quicker to take rows of."""
        return Read(self.rows, self.terms and replace(self.terms, features=self.terms.logits[:, :0], spelled=()))


class Screened(NamedTuple):
    """A scope's ``rows`` without its codes, and the rows to set ``aside``. ``alerts`` tells the user of both."""

    rows: FeatureRows
    aside: Mask
    alerts: tuple[str, ...]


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

    def screen(self, rows: FeatureRows) -> Screened:
        """Those of one scope."""
        flat, aside = self.flat, np.zeros(rows.n_rows, bool)
        alerts = []
        gaps: dict[str, Mask] = {}
        if flat.ranges and not rows.texts:
            copies, sizes = multiplicities(rows)
            usual = max(np.median(sizes), flat.repeats * rows.n_rows)
            if (aside := (copies >= _OFTEN * usual) & (copies**2 >= rows.n_rows / 2) & ~rows.empty).any():
                alerts.append(
                    f"{aside.sum():,} rows repeat the very same numbers, as an idle or stuck device writes them. "
                    "They had no part in adapting, and need review."
                )
        wild = flat.wild(rows)
        for key, (low, high) in flat.ranges.items():
            names, values = rows.blocks[key].names, as_dense(rows.blocks[key].values)
            numeric = self.numerics[key]
            far = wild[key][~aside].sum(axis=0) * (high > low + 1e-9) if key in wild else 0 * low
            for column, code in _codes(values[~aside] if aside.any() else values, low, high):
                cells = gaps.setdefault(key, np.zeros(values.shape, bool))[:, column]
                cells |= values[:, column] == code
                far[column] = 0
                written = round(code * numeric.deviation[column] + numeric.mean[column], 9) + 0.0
                alerts.append(
                    f"Column {names[column]} holds {written:.6g} in {cells.sum():,} rows, far from its other values. "
                    "That was taken for a code, and read as an empty cell. Declare it in missing_values."
                )
            if count := (far >= _OFTEN).sum():
                alerts.append(
                    f"{count:,} column(s), such as {names[far.argmax()]}, hold values far outside anything in "
                    "training. The flat model read those as empty cells. Check their units."
                )
        return Screened(rows.with_gaps(gaps) if gaps else rows, aside, tuple(alerts))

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
        settings, table = evidence.settings, self.rehearsals
        if self.paper:
            return PaperPlanner(evidence, self.paper), GENTLE
        if self.planner == "tags":
            return TagPlanner(evidence), table
        if settings.preset == "flat" or (settings.strength == 0 and not evidence.known):
            return Planner(evidence), table
        by_words = settings.strength == 0 or settings.local_columns
        if self.flat.linear is None and not by_words and (untrained := UntrainedPlanner.of(evidence)):
            return untrained, GENTLE
        if self.planner == "words":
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


def multiplicities(rows: FeatureRows) -> tuple[Integers, Integers]:
    """How many rows have the same numbers: for each row, and for each distinct one."""
    numbers = (block.values for block in rows.blocks.values() if block.kind == "numbers")
    keys: Any = sum(values @ np.cos(np.arange(values.shape[1])) for values in numbers)
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return sizes[groups], sizes


def strangeness(rows: FeatureRows, aside: Mask, ranges: dict[str, Floats]) -> tuple[Floats, str]:
    """How far a scope's numbers are from training's, and the name of the furthest column.

    The first figure is the log of the distance that most rows keep from training's mean in that column. The second is
    minus the log of the spread of all columns. Both are in training's standard deviations.
    """
    reaches, names = [0.0], [""]
    variances: list[float] = []
    sample = np.flatnonzero(~aside)[:: 1 + rows.n_rows // SAMPLE_ROWS]
    for key, (low, high) in ranges.items():
        values = as_dense(rows.blocks[key].values)[sample][:, varies := high > low + 1e-9]
        reaches += np.sort(np.abs(values), axis=0)[int(_MOST * (len(values) - 1))].tolist()
        variances += values.var(axis=0).tolist()
        names += map(str, rows.blocks[key].names[varies])
    # A few rows may well lie close together.
    spread = np.mean(variances) + _LEAST_SPREAD ** (len(sample) - 1) if variances else 1.0
    return np.log([1 + max(reaches), 1 / np.sqrt(spread + 1e-300)]), names[np.argmax(reaches)]


def _codes(values: np.ndarray, low: Floats, high: Floats) -> Iterator[tuple[int, float]]:
    """Each column's least or greatest value, if it is repeated, and lies apart from the others and from training's."""
    margin = _APART * (high - low)
    for sign, edge, extreme in ((1, low, values.min), (-1, -high, values.max)):
        for column in np.flatnonzero((sign * extreme(axis=0, initial=0) < edge - margin) & (margin > 1e-9)):
            distinct, counts = np.unique(sign * values[:, column], return_counts=True)
            steps = np.diff(distinct)
            if _OFTEN <= counts[0] < len(values) / 2 and steps[0] > max(margin[column], _OFTEN * np.median(steps)):
                yield int(column), sign * distinct[0]


def base_classes(base: Classifier) -> Labels:
    """The classes of the user's own classifier, if it can serve as ``base``."""
    if not hasattr(base, "predict_proba"):
        raise InputError("base must have predict_proba; wrap it in scikit-learn's CalibratedClassifierCV")
    if not hasattr(base, "classes_"):
        raise InputError("base must be fitted already, since it is never refitted")
    return np.asarray(base.classes_)
