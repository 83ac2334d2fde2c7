"""A scikit-learn input as a table, and a table's columns as numbers, for the learners."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.utils.validation import validate_data

from pp_scope.context import columns as policy
from pp_scope.errors import InputError
from pp_scope.features.inputs import to_pandas

BINS = 4  # of a continuous context, where a discrete one is needed


def as_frame(estimator: Any, X: Any, reset: bool) -> pd.DataFrame:
    """X, checked against what ``estimator`` was fitted on. Named columns may come in any order."""
    if sparse.issparse(X):
        raise InputError(
            f"{type(estimator).__name__} reads a table of a few columns, and X is a sparse matrix; pass X.toarray(), "
            "or for word counts use ScopeClassifier"
        )
    X = to_pandas(X)
    try:
        if isinstance(X, pd.DataFrame):
            fitted = list(getattr(estimator, "feature_names_in_", ()))
            X = X[fitted] if not reset and set(X.columns) == set(fitted) else X
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        else:
            X = validate_data(estimator, X, reset=reset, dtype=None, ensure_all_finite="allow-nan")
    except ValueError as error:
        raise InputError(" ".join(str(error).split())) from None
    names = getattr(estimator, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
    if 0 in X.shape or len(set(names)) < len(names):
        raise InputError("X needs at least one row and one column, and no two columns of one name")
    return pd.DataFrame(X).set_axis(list(names), axis=1).reset_index(drop=True).infer_objects()


def named(frame: pd.DataFrame, context: Any) -> list[str]:
    """The names of columns that are given by name or by position."""
    names = []
    for column in context if pd.api.types.is_list_like(context) else [context]:
        if isinstance(column, Integral) and -frame.shape[1] <= int(column) < frame.shape[1]:
            column = frame.columns[int(column)]
        if column not in frame:
            raise InputError(f"the context {column!r} is none of the {frame.shape[1]} columns of X")
        names.append(column)
    return list(dict.fromkeys(names))


def is_gradual(values: pd.Series) -> bool:
    """Is this context a measurement? A few dozen whole numbers are taken for codes, such as speakers'."""
    values = policy.typed(values)
    if not policy.is_continuous(values):
        return False
    return values.nunique() > policy.MAX_CATEGORIES or bool((np.nan_to_num(_floats(values)) % 1).any())


def keys(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """One text for each row's combination of values in these columns. A missing cell is a value."""
    joined = np.full(len(frame), "", dtype=object)
    for position, name in enumerate(names):
        codes, levels, _ = policy.categories(frame[name])
        texts = [" · " * bool(position) + (level if level.strip() else policy.MISSING) for level in levels]
        joined += np.array(texts, dtype=object)[codes]
    return joined


class NumericEncoder:
    """Fitted on ``frame``: numbers are standardised, with 0 for a gap, and other columns become indicators.

    With ``curved``, each number becomes a few splines. Only the commonest categories get an indicator. This
    is refitted for every fold and strategy, where a ColumnTransformer would cost more than the classifier.
    """

    def __init__(self, frame: pd.DataFrame, numeric: Sequence[str], other: Sequence[str], curved: bool) -> None:
        self.numeric, self.names = list(numeric), list(numeric)
        self.scaler = self.splines = None
        if numeric:
            numbers = self._numbers(frame)
            numbers[:, np.isnan(numbers).all(axis=0)] = 0
            self.scaler = StandardScaler().set_output(transform="default").fit(numbers)
        if numeric and curved:
            splines = SplineTransformer(n_knots=4, degree=2, extrapolation="linear")
            self.splines = splines.set_output(transform="default").fit(self._standardised(frame))
            self.names = list(self.splines.get_feature_names_out(self.numeric))
        self.levels = {}
        for name in other:
            commonest = Counter(keys(frame, [name])).most_common(policy.MAX_CATEGORIES)
            self.levels[name] = pd.Index(sorted(level for level, _ in commonest), dtype=object)
            self.names += [f"{name}_{level}" for level in self.levels[name]]

    @classmethod
    def of_features(cls, frame: pd.DataFrame) -> NumericEncoder:
        numeric = [name for name in frame if policy.is_ordered(policy.typed(frame[name]))]
        return cls(frame, numeric, [name for name in frame if name not in numeric], curved=False)

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        numbers = self._standardised(frame)
        parts = [self.splines.transform(numbers) if self.splines else numbers]
        for name, levels in self.levels.items():
            parts.append(levels.get_indexer(keys(frame, [name]))[:, None] == np.arange(len(levels)))
        return np.hstack(parts)

    def _numbers(self, frame: pd.DataFrame) -> np.ndarray:
        return np.column_stack([_floats(frame[name]) for name in self.numeric])

    def _standardised(self, frame: pd.DataFrame) -> np.ndarray:
        if self.scaler is None:
            return np.empty((len(frame), 0))
        return np.nan_to_num(self.scaler.transform(self._numbers(frame)))


class Bins:
    """Keys for a context whose ``gradual`` columns are cut at their quantiles in ``frame``."""

    def __init__(self, frame: pd.DataFrame, context: Sequence[str], gradual: Sequence[str]) -> None:
        self.context = list(context)
        self.edges = {name: policy.quantile_edges(_floats(frame[name]), BINS) for name in gradual}

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        cut = {name: np.searchsorted(edges, _floats(frame[name])) for name, edges in self.edges.items()}
        return keys(frame[self.context].assign(**cut), self.context)


def _floats(values: pd.Series) -> np.ndarray:
    try:
        numbers = policy.as_floats(policy.typed(values))
    except (TypeError, ValueError):
        raise InputError(f"column {values.name!r} held numbers in fit, but now holds something else") from None
    if np.isinf(numbers).any():
        raise InputError(f"column {values.name!r} contains infinity")
    return numbers
