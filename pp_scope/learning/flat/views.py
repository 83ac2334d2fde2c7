"""Three views of the training rows, each with a regression of its own: features, spelling and embeddings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pp_scope.features.blocks import FeatureRows, as_dense, is_full, presence
from pp_scope.features.kinds import Integers
from pp_scope.features.weighting import FeatureMap, Weighting, inverse_frequency, relevance, side_by_side
from pp_scope.learning.flat.dense import fit_dense, is_large
from pp_scope.learning.flat.logistic import Scores, fit_logistic
from pp_scope.learning.linear import Linear, Spelling
from pp_scope.network import Floats

FEATURES, SPELLING, EMBEDDINGS = "features", "spelling", "embeddings"
#: Rows of words have unit length, and one C serves them all. Columns of a table and embeddings need a choice.
_TEXT_C, _TABLE_C, _EMBEDDING_C = (20.0,), (0.2, 2.0, 20.0), (2.0, 20.0)
#: The intercept is one more feature, whose square is this share of a row's squared length.
_INTERCEPT_SHARE = 0.1
#: The weights of this many classes stay in the processor's cache between two sparse products.
_CLASSES_AT_ONCE = 32


@dataclass(frozen=True)
class View:
    """The matrix of the rows is ``values``, times ``subwords`` if there are any, less ``mean``."""

    name: str
    penalties: tuple[float, ...]  # the values of C to choose among
    values: sparse.csr_array | Scores
    features: FeatureMap = FeatureMap()  # noqa: RUF009
    spellings: tuple[Spelling, ...] = ()
    subwords: sparse.csr_array | None = None
    mean: Floats | None = None

    def fit(self, labels: Integers, n_classes: int, weights: Floats, penalties: Sequence[float]) -> Iterator[Linear]:
        """The regression at each C in turn, each started from the last."""
        entries = self.values.ravel() if isinstance(self.values, np.ndarray) else self.values.data
        constant = np.float32(_INTERCEPT_SHARE * max(1.0, float(entries @ entries) / len(labels)))

        if isinstance(self.values, np.ndarray) and is_large(self.values):
            fits = fit_dense(self.values, float(constant), labels, n_classes, weights, penalties)
            yield from (self.linear(*each) for each in fits)
            return

        def gram(rows: Scores) -> Scores:
            channels = rows[1:] if n_classes == 2 else rows  # Two classes mirror each other.
            product = np.empty_like(channels)
            for some, found in self._by_feature(channels):
                product[some] = (self.values @ (found if self.subwords is None else self.subwords @ found)).T
            product += constant * channels.sum(axis=1, keepdims=True)
            return np.vstack([-product, product]) if n_classes == 2 else product

        dual = None
        for C in penalties:
            dual = fit_logistic(gram, labels, n_classes, weights, C, dual)
            # Many classes' weights are large, so they stay in single precision until the views are summed.
            width = (self.values if self.subwords is None else self.subwords).shape[1]
            found = np.empty((width, n_classes), np.float32 if n_classes > _CLASSES_AT_ONCE else np.float64)
            for some, part in self._by_feature(dual):
                found[:, some] = part
            yield self.linear(found, (constant * dual.sum(axis=1)).astype(np.float64))

    def _by_feature(self, rows: Scores) -> Iterator[tuple[slice, Scores]]:
        """Xᵀ @ rowsᵀ, for a few classes at a time."""
        step = _CLASSES_AT_ONCE if sparse.issparse(self.values) else len(rows)
        values, subwords = self._transposed if len(rows) > step else (self.values.T, None)
        for start in range(0, len(rows), step):
            found = values @ np.ascontiguousarray(rows[start : start + step].T)
            if self.subwords is not None:
                found = (self.subwords.T if subwords is None else subwords) @ found
            yield slice(start, start + step), found

    @cached_property
    def _transposed(self) -> tuple[sparse.csr_array, sparse.csr_array | None]:
        return sparse.csr_array(self.values.T), None if self.subwords is None else sparse.csr_array(self.subwords.T)

    def linear(self, weights: np.ndarray, intercept: Floats) -> Linear:
        """The model that has these weights on the view's columns."""
        if not self.spellings:
            return Linear(self.features, weights, intercept if self.mean is None else intercept - self.mean @ weights)
        parts = np.split(weights, np.cumsum([len(spelling.codes) for spelling in self.spellings])[:-1])
        spellings = (replace(spelling, weights=part) for spelling, part in zip(self.spellings, parts, strict=True))
        return Linear(self.features, weights[:0], intercept, tuple(spellings))


def views_of(rows: FeatureRows, memberships: Floats) -> list[View]:
    """Those that these rows have. ``memberships`` is (n, K), with each row's weight under its class."""
    kinds = {block.kind for block in rows.blocks.values()}
    views = [_features(rows, memberships)] if kinds - {"embedding"} else []
    views += [_spelling(rows)] if "words" in kinds else []
    return views + ([_embeddings(rows)] if "embedding" in kinds else [])


def _features(rows: FeatureRows, memberships: Floats) -> View:
    """A bag gets log counts × √IDF × relevance in rows of unit length. A text's pairs and marks join its words."""
    groups: dict[str, list[Weighting]] = {}
    for key, block in rows.blocks.items():
        if block.kind == "embedding":
            continue
        seen = np.flatnonzero(block.row_counts >= (2 if block.kind == "pairs" else 1))
        names = block.names if len(seen) == len(block.names) else block.names[seen]
        part = Weighting(key, names, np.ones(len(seen)), prefix=block.prefix)
        if block.kind not in ("numbers", "categories"):
            scale = np.sqrt(inverse_frequency(block)[seen]) * relevance(presence(block.values), memberships)[seen]
            part = replace(part, scale=scale, frequency="log", norm="unit")
        if block.kind in ("pairs", "marks"):
            words = groups[key.replace(block.kind, "words", 1)]
            words[:] = [replace(words[0], norm="none"), *words[1:], replace(part, norm="none", joins=True)]
        else:
            groups[key] = [part]
    features = FeatureMap(tuple(part for group in groups.values() for part in group))
    is_table = any(block.kind in ("numbers", "categories") for block in rows.blocks.values())
    values = features.transform(rows)
    values = (as_dense(values) if is_full(values) else values).astype(np.float32)
    return View(FEATURES, _TABLE_C if is_table else _TEXT_C, values, features)


def _spelling(rows: FeatureRows) -> View:
    spellings = tuple(Spelling.unfitted(key, block) for key, block in rows.blocks.items() if block.kind == "words")
    values, subwords = zip(*(spelling.factors(rows.blocks[spelling.block]) for spelling in spellings), strict=True)
    diagonal = subwords[0] if len(subwords) == 1 else sparse.block_diag(subwords, format="csr")
    matrix = side_by_side(list(values)).astype(np.float32)
    return View(SPELLING, _TEXT_C, matrix, spellings=spellings, subwords=diagonal.astype(np.float32))


def _embeddings(rows: FeatureRows) -> View:
    """Some models keep all their vectors close together, so they are centred and brought to unit variance."""
    blocks = {key: block for key, block in rows.blocks.items() if block.kind == "embedding"}
    parts, matrices = [], []
    for key, block in blocks.items():
        vectors = block.values.toarray()
        gain = 1 / np.sqrt(max(float(vectors.var(axis=0).sum()), 1e-6))
        parts.append(Weighting(key, block.names, np.ones(len(block.names)), gain=gain, prefix=block.prefix))
        matrices.append(gain * vectors)
    values = np.hstack(matrices)
    mean = values.mean(axis=0)
    return View(EMBEDDINGS, _EMBEDDING_C, (values - mean).astype(np.float32), FeatureMap(tuple(parts)), mean=mean)
