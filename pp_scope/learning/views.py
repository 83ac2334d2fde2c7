"""Three views of the training rows, each with a regression of its own: features, spelling and embeddings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from typing import Any

import numpy as np
from scipy import sparse

from pp_scope.features.blocks import (
    BAGS,
    PRIOR_ROWS,
    FeatureMap,
    FeatureRows,
    Weighting,
    as_dense,
    inverse_frequency,
    is_full,
    presence,
    relevance,
    side_by_side,
    tf_idf,
)
from pp_scope.features.kinds import Mask
from pp_scope.features.numeric import TABLE_COLUMNS
from pp_scope.learning.flat import Linear, Spelling
from pp_scope.learning.regression import CLASSES_AT_ONCE, ROWS_PER_COLUMN, Scores, fit_dense, fit_logistic
from pp_scope.network import Floats

FEATURES, SPELLING, EMBEDDINGS = "features", "spelling", "embeddings"
#: Rows of words have unit length, and one C serves them all. A table's and an embedding's are chosen among a few,
#: which are divided by the squared length of a row. With tags, they are multiplied by the last two numbers.
_TEXT_C, _TABLE_C, _EMBEDDING_C = (20.0,), (3.0, 30.0, 300.0), (2.0, 20.0)
_TAG_FEATURES, _TAG_OTHERS = 0.05, 0.2
#: The intercept is one more feature, whose square is this share of a row's squared length.
_INTERCEPT_SHARE = 0.1
#: A dense table is large with this many cells.
_LARGE_CELLS = 2**21


@dataclass(frozen=True)
class View:
    """The matrix of the rows is ``values``, times ``subwords`` if there are any, less ``mean``.

    For tags, ``variances`` (features, T) may give each weight a prior variance of its own, as a factor on C.
    """

    name: str
    penalties: tuple[float, ...]  # the values of C to choose among
    values: sparse.csr_array | Scores
    features: FeatureMap = FeatureMap()  # noqa: RUF009
    spellings: tuple[Spelling, ...] = ()
    subwords: sparse.csr_array | None = None
    mean: Floats | None = None
    variances: Scores | None = None

    def fit(self, truth: Mask, weights: Floats, exclusive: bool, given: float | None) -> Iterator[Linear]:
        """The regression at the ``given`` C, or at each in turn, started from the last. ``truth`` is (K, n)."""
        n_classes, n = truth.shape
        entries = self.values.ravel() if isinstance(self.values, np.ndarray) else self.values.data
        length = max(1.0, float(entries @ entries) / n)
        mirrored = exclusive and n_classes == 2
        factor = 1.0 if exclusive else _TAG_FEATURES if self.name == FEATURES else _TAG_OTHERS
        factor /= length if len(self.penalties) > 2 else 1.0
        penalties = [given] if given else [factor * C for C in self.penalties]
        constant = np.float32(_INTERCEPT_SHARE * length)
        is_tall = n >= ROWS_PER_COLUMN * self.values.shape[1]
        if exclusive and isinstance(self.values, np.ndarray) and entries.size >= _LARGE_CELLS and is_tall:
            yield from starmap(self.linear, fit_dense(self.values, float(constant), truth, weights, penalties))
            return

        def gram(rows: Scores) -> Scores:
            channels = rows[1:] if mirrored else rows  # Two classes mirror each other.
            product = np.empty_like(channels)
            for some, found in self._by_feature(channels):
                product[some] = (self.values @ (found if self.subwords is None else self.subwords @ found)).T
            product += constant * channels.sum(axis=1, keepdims=True)
            return np.vstack([-product, product]) if mirrored else product

        dual = None
        for C in penalties:
            dual = fit_logistic(gram, truth, weights, exclusive=exclusive, C=C, start=dual)
            # Many classes' weights are large, so they stay in single precision until the views are summed.
            width = self._factors[-1].shape[1]
            found = np.empty((width, n_classes), np.float32 if n_classes > CLASSES_AT_ONCE else np.float64)
            for some, part in self._by_feature(dual):
                found[:, some] = part
            yield self.linear(found, (constant * dual.sum(axis=1)).astype(np.float64))

    def _by_feature(self, rows: Scores) -> Iterator[tuple[slice, Scores]]:
        """Xᵀ @ rowsᵀ, for a few classes at a time."""
        step = CLASSES_AT_ONCE if sparse.issparse(self.values) else len(rows)
        transposed = self._transposed if len(rows) > step else [factor.T for factor in self._factors]
        for start in range(0, len(rows), step):
            found = np.ascontiguousarray(rows[some := slice(start, start + step)].T)
            for factor in transposed:
                found = factor @ found
            yield some, found if self.variances is None else self.variances[:, some] * found

    @cached_property
    def _transposed(self) -> list[sparse.csr_array]:
        return [sparse.csr_array(factor.T) for factor in self._factors]

    @property
    def _factors(self) -> list[Any]:
        return [self.values] if self.subwords is None else [self.values, self.subwords]

    def linear(self, weights: np.ndarray, intercept: Floats) -> Linear:
        """The model that has these weights on the view's columns."""
        if not self.spellings:
            return Linear(self.features, weights, intercept if self.mean is None else intercept - self.mean @ weights)
        parts = np.split(weights, np.cumsum([len(spelling.codes) for spelling in self.spellings])[:-1])
        spellings = (replace(spelling, weights=part) for spelling, part in zip(self.spellings, parts, strict=True))
        return Linear(self.features, weights[:0], intercept, tuple(spellings))


def summed(models: Sequence[Linear], shares: Iterable[Any], intercept: Any = 0.0) -> Linear:
    """The models at these shares, as one. Those that have the features of the first add their weights to its own."""
    parts, weights, spellings = list[Weighting](), list[Floats](), list[Spelling]()
    for model, share in zip(models, shares, strict=False):
        intercept += share * model.intercept
        spellings += [replace(each, weights=share * each.weights) for each in model.spellings]
        if weights and model.features is models[0].features:
            weights[0] += share * model.weights
        elif model.features.parts or not weights:
            parts += model.features.parts
            weights.append(share * model.weights)  # A share is a double, and so makes the weights doubles.
    stacked = weights[0] if len(weights) == 1 else np.vstack(weights)  # Many classes' are too large to copy.
    return Linear(FeatureMap(tuple(parts)), stacked, intercept, tuple(spellings))


def views_of(rows: FeatureRows, memberships: Floats) -> list[View]:
    """Those that these rows have. ``memberships`` is (n, K), with each row's weight under its class."""
    kinds = {block.kind for block in rows.blocks.values()}
    views = [_features(rows, memberships)] if kinds - {"embedding"} else []
    views += [_spelling(rows)] if "words" in kinds else []
    return views + ([_embeddings(rows)] if "embedding" in kinds else [])


def is_table(rows: FeatureRows) -> bool:
    """Whether the rows hold no text, and no sparse columns but a table's flags beside its numbers."""
    bags = [block for block in rows.blocks.values() if block.kind in BAGS]
    are_flags = all(
        np.count_nonzero(each.row_counts) <= TABLE_COLUMNS and (each.values.data == 1).all() for each in bags
    )
    return not rows.texts and are_flags and (not bags or any(block.kind == "numbers" for block in rows.blocks.values()))


def _features(rows: FeatureRows, memberships: Floats) -> View:
    """A bag gets log counts × √IDF × relevance in rows of unit length. A text's pairs and marks join its words."""
    groups: dict[str, list[Weighting]] = {}
    plain = ("numbers", "categories", *BAGS * is_table(rows))
    for key, block in rows.blocks.items():
        if block.kind == "embedding":
            continue
        seen = np.flatnonzero(block.row_counts >= (2 if block.kind == "pairs" else 1))
        names = block.names if len(seen) == len(block.names) else block.names[seen]
        part = Weighting(key, names, np.ones(len(seen)), prefix=block.prefix)
        if block.kind not in plain:
            scale = np.sqrt(inverse_frequency(block)[seen]) * relevance(presence(block.values), memberships)[seen]
            part = replace(part, scale=scale, frequency="log", norm="unit")
        if block.kind in ("pairs", "marks"):
            words = groups[key.replace(block.kind, "words", 1)]
            words[:] = [replace(words[0], norm="none"), *words[1:], replace(part, norm="none", joins=True)]
        else:
            groups[key] = [part]
    features = FeatureMap(tuple(part for group in groups.values() for part in group))
    has_columns = any(block.kind in ("numbers", "categories") for block in rows.blocks.values())
    values = features.transform(rows)
    values = (as_dense(values) if is_full(values) else values).astype(np.float32)
    return View(FEATURES, _TABLE_C if has_columns else _TEXT_C, values, features)


def _spelling(rows: FeatureRows) -> View:
    spellings = tuple(Spelling.unfitted(key, block) for key, block in rows.blocks.items() if block.kind == "words")
    values, subwords = zip(*(spelling.factors(rows.blocks[spelling.block]) for spelling in spellings), strict=True)
    diagonal = subwords[0] if len(subwords) == 1 else sparse.block_diag(subwords, format="csr")
    matrix = side_by_side(list(values)).astype(np.float32)
    return View(SPELLING, _TEXT_C, matrix, spellings=spellings, subwords=diagonal.astype(np.float32))


def _embeddings(rows: FeatureRows) -> View:
    """Some models keep all their vectors close together, so they are centred and brought to unit variance."""
    parts, matrices = [], []
    for key, block in rows.blocks.items():
        if block.kind == "embedding":
            vectors = block.values.toarray()
            gain = 1 / np.sqrt(max(float(vectors.var(axis=0).sum()), 1e-6))
            parts.append(replace(tf_idf(key, block, slice(None)), gain=gain))
            matrices.append(gain * vectors)
    values = np.hstack(matrices)
    mean = values.mean(axis=0)
    return View(EMBEDDINGS, _EMBEDDING_C, (values - mean).astype(np.float32), FeatureMap(tuple(parts)), mean=mean)


def by_relevance(view: View, rows: FeatureRows, tags: Floats) -> list[View]:
    """For tags, words are seen twice: scaled by their relevance to all tags, and then with each tag's own variances.

    Rare tags so learn from common ones which words matter. Relevance is as in `relevance`, of a tag against the rest.
    """
    parts = view.features.parts
    in_bag = np.repeat([part.frequency == "log" for part in parts], [len(part.names) for part in parts])
    if view.name != FEATURES or not in_bag.any():
        return [view]
    values = sparse.csr_array(view.values)
    counts = presence(values).T @ tags.astype(np.float32)
    totals = np.bincount(values.indices, minlength=len(in_bag)).astype(np.float32)[:, None]
    usual = np.clip(counts.sum(axis=0) / max(totals.sum(), 1), 1e-6, 1 - 1e-6)
    own = np.minimum((counts + PRIOR_ROWS * usual) / (totals + PRIOR_ROWS), 1)
    squared = (np.sqrt(own) - np.sqrt(usual)) ** 2 + (np.sqrt(1 - own) - np.sqrt(1 - usual)) ** 2 + 1e-6
    squared /= _energy(values, in_bag) @ squared
    shared = np.where(in_bag, squared.mean(axis=1), 1)
    spans = view.features.spans()
    features = FeatureMap(tuple(replace(part, scale=part.scale * np.sqrt(shared[own])) for part, own in spans))
    values = features.transform(rows).astype(np.float32)
    squared /= shared[:, None]
    squared /= _energy(values, in_bag) @ squared
    squared[~in_bag] = 1
    view = replace(view, values=values, features=features)
    return [view, replace(view, variances=squared)][: tags.shape[1]]


def _energy(values: sparse.csr_array, chosen: np.ndarray) -> Scores:
    """Each chosen feature's share of the sum of their squares."""
    squares = np.bincount(values.indices, values.data**2, values.shape[1]) * chosen + 1e-12
    return (squares / squares.sum()).astype(np.float32)
