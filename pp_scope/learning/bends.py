"""The members of the flat model that can bend: a forest and a kernel model, as plain arrays that hold no row.

Their logits are array-API code, so that they also build an ONNX graph.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.kinds import Integers
from pp_scope.features.numeric import columns_of
from pp_scope.network import Floats

Values = NDArray[np.float32]

#: No tree is deeper than this, and none has more leaves than about the second number.
_DEPTH, _LEAVES = 24, 2000
#: A class that no tree votes for keeps this share of a vote.
_SPARE_VOTE = 0.02
#: The kernel has this many centres at most. Each is the mean of a few neighbouring rows, so that it is no row itself.
_CENTRES, _ROWS_PER_CENTRE = 300, 3
#: The penalty of the kernel ridge regression, and the factor that brings its answers to about the scale of logits.
_PENALTY, _TO_LOGITS = 0.3, 6.0
#: This share of a column's variance is added to that within the classes, so that no one direction is magnified.
RIDGE = 0.1
_CHUNK_ROWS = 512


@dataclass(frozen=True)
class Forest:
    """Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), whose logits are ``share`` · log(mean vote).

    A row at node i goes on to ``children[2i]``, or to ``children[2i + 1]`` if its value in ``columns[i]`` is above
    ``cuts[i]``. The leaves come first, are their own children, and each has a row of ``votes``.
    """

    roots: Integers
    columns: Integers
    cuts: Values
    children: Integers
    votes: Values
    depth: int
    share: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.depth <= _DEPTH:
            raise ValueError("the forest is too deep")

    @classmethod
    def fit(cls, values: Values, truth: Floats, weights: Floats, n_trees: int, exclusive: bool) -> Forest:
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        kind, labels = (ExtraTreesClassifier, truth.argmax(axis=1)) if exclusive else (ExtraTreesRegressor, truth)
        least = 1 + len(values) // (2 * _LEAVES)
        forest = kind(n_trees, max_depth=_DEPTH, min_samples_leaf=least, max_features="sqrt", random_state=0)
        trees = [each.tree_ for each in forest.fit(values, labels.squeeze(), weights).estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum(sizes) - sizes
        columns, cuts, *children = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("feature", "threshold", "children_left", "children_right")
        )
        order = np.argsort(columns >= 0, kind="stable")
        places = np.argsort(order).astype(np.int32)
        following = places[np.where(columns < 0, np.arange(len(order)), np.repeat(roots, sizes) + children).T[order]]
        votes = np.vstack([tree.value[tree.feature < 0].reshape(tree.n_leaves, -1) for tree in trees], dtype=np.float32)
        if exclusive:  # The trees know only the classes that they saw.
            votes = votes @ np.eye(truth.shape[1], dtype=np.float32)[forest.classes_]
        splits = columns[order].clip(0).astype(np.int32), cuts[order].astype(np.float32)
        return cls(places[roots], *splits, following.ravel(), votes, max(tree.max_depth for tree in trees))

    def logits(self, values: Any) -> Any:
        xp, trees = values.__array_namespace__(), len(self.roots)
        take = np.ndarray.take if xp is np else xp.take  # For one row, NumPy's function costs more than its work.
        columns, children = (
            each if xp is np else xp.asarray(each, dtype=xp.int64) for each in (self.columns, self.children)
        )
        cuts = xp.asarray(self.cuts)
        width = xp.sum(xp.ones_like(values, dtype=xp.int64), axis=1, keepdims=True)
        starts = (np.cumsum if xp is np else xp.cumulative_sum)(width, axis=0) - width + 0 * self.roots
        nodes, starts, cells = (xp.reshape(each, (-1,)) for each in (0 * starts + self.roots, starts, values))
        for _ in range(self.depth):
            above = take(cells, starts + take(columns, nodes)) > take(cuts, nodes)
            nodes = take(children, nodes + nodes + above)
        votes = xp.reshape(take(xp.asarray(self.votes), nodes, axis=0), (-1, trees, self.votes.shape[1]))
        return self.share * xp.log(xp.sum(votes, axis=1, dtype=xp.float64) / trees + _SPARE_VOTE)


@dataclass(frozen=True)
class Kernel:
    """Kernel ridge regression on a few centres: ``share`` · (exp(−‖scale · x − centres‖²) @ weights + intercept).

    A column's ``scale`` goes with its spread between the classes over that within them, so that the many columns
    which say nothing do not set the distances.
    """

    centres: Floats
    scale: Values
    weights: Floats
    intercept: Floats
    share: float = 1.0

    @classmethod
    def fit(cls, values: Values, truth: Floats, weights: Floats) -> Kernel:
        design, centred = (truth - truth.mean(axis=0)).astype(np.float32), values - values.mean(axis=0)
        between = (design @ (np.linalg.pinv(design.T @ design, 1e-5) @ (design.T @ centred))).var(axis=0)
        # What chance would give is added, so that columns which tell only together still count about alike.
        chance = (total := centred.var(axis=0) + 1e-9) * truth.shape[1] / len(truth)
        scale = np.sqrt((between + chance) / ((1 + RIDGE) * total - between))
        values = values * (scale := scale / np.sqrt(2 * scale**2 @ total))
        distinct = values[np.sort(np.unique((values * np.cos(np.arange(values.shape[1]))).sum(axis=1), True)[1])]
        seeds = np.random.default_rng(0).permutation(distinct)[: min(_CENTRES, max(len(distinct) // 2, 1))]
        near = np.argpartition(_distances(seeds, distinct), min(_ROWS_PER_CENTRE, len(distinct) - 1), axis=1)
        centres = distinct[near[:, :_ROWS_PER_CENTRE]].mean(axis=1, dtype=float)
        likeness, among = (np.exp(-_distances(rows, centres)) for rows in (values, centres))
        weighted = (likeness - np.average(likeness, axis=0, weights=weights)).T * weights
        targets = _TO_LOGITS * truth
        found = np.linalg.solve(weighted @ likeness + _PENALTY * among + 1e-4 * np.eye(len(among)), weighted @ targets)
        return cls(centres, scale, found, np.average(targets - likeness @ found, axis=0, weights=weights))

    def logits(self, values: Any) -> Any:
        likeness = values.__array_namespace__().exp(-_distances(values * self.scale, self.centres))
        return self.share * (product(likeness, self.weights) + self.intercept)


@dataclass(frozen=True)
class Bends:
    """What ``members`` add to the linear model's logits. They read these ``columns`` of its features."""

    columns: Integers
    members: tuple[Forest | Kernel, ...] = ()

    def values(self, features: sparse.csr_array) -> Values:
        """The columns, dense."""
        return np.ascontiguousarray(columns_of(features, self.columns), np.float32)

    def logits(self, values: Any) -> Any:
        """Of shape (n, K)."""
        if isinstance(values, np.ndarray) and len(values) > _CHUNK_ROWS:
            return np.vstack([*map(self.logits, np.array_split(values, 2))])
        return sum(member.logits(values) for member in self.members)

    def at(self, shares: Floats) -> Bends:
        """With each member at its share."""
        members = zip(self.members, shares.tolist(), strict=True)
        return replace(self, members=tuple(replace(member, share=share) for member, share in members))


def product(rows: Any, matrix: Any) -> Any:
    """rows @ matrix. ndonnx wraps that operator in a test for empty arrays, which takes a second to build."""
    if (xp := rows.__array_namespace__()) is np:
        return rows @ matrix
    return xp.tensordot(xp.astype(rows, xp.float64), xp.asarray(matrix, dtype=xp.float64), axes=1)


def softmax(logits: Any, axis: int = -1) -> Any:
    """SciPy's, for any array library."""
    powers = logits.__array_namespace__().exp(logits - logits.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


def _distances(rows: Any, others: Floats | Values) -> Any:
    """Squared."""
    squares = (rows**2).sum(axis=1, keepdims=True) - 2 * product(rows, others.T) + (others**2).sum(axis=1)
    return rows.__array_namespace__().maximum(squares, 0)
