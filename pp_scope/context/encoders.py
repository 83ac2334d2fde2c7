"""A scikit-learn input as a table, and a table's columns as numbers, for the learners."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import SplineTransformer
from sklearn.utils.validation import validate_data

from pp_scope.context.table import MAX_CATEGORIES, MISSING, as_floats, categories, is_continuous, is_ordered, typed
from pp_scope.errors import InputError
from pp_scope.features.alignment import to_pandas
from pp_scope.features.columns import as_numbers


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
    values = typed(values)
    return is_continuous(values) and (values.nunique() > MAX_CATEGORIES or bool(np.nansum(as_floats(values) % 1)))


def keys(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """One text for each row's combination of values in these columns. A missing cell is a value."""
    joined = np.full(len(frame), "", dtype=object)
    for position, name in enumerate(names):
        codes, levels, _ = categories(frame[name])
        texts = [" · " * bool(position) + (level if level.strip() else MISSING) for level in levels]
        joined += np.array(texts, dtype=object)[codes]
    return joined


class NumericEncoder:
    """Fitted on ``frame``: the ``numeric`` columns are standardised, with 0 for a gap. Others become indicators.

    With ``curved``, each number becomes a few splines. Only the commonest categories get an indicator. This
    is refitted for every fold and strategy, where a ColumnTransformer would cost more than the classifier.
    """

    def __init__(self, frame: pd.DataFrame, numeric: list[str], curved: bool = False) -> None:
        numbers = pd.DataFrame({name: numbers_in(frame[name]) for name in numeric})
        self.mean, self.scale = numbers.mean(), numbers.std(ddof=0).where(numbers.nunique() > 1, 1.0)
        self.names, self.splines, self.levels = list(numeric), None, {}
        if numeric and curved:
            splines = SplineTransformer(n_knots=4, degree=2, extrapolation="linear").set_output(transform="default")
            self.splines = splines.fit(self(frame))
            self.names = list(splines.get_feature_names_out(numeric))
        for name in frame.columns.drop(numeric):
            commonest = Counter(keys(frame, [name])).most_common(MAX_CATEGORIES)
            self.levels[name] = pd.Index(sorted(dict(commonest)), dtype=object)
            self.names += [f"{name}_{level}" for level in self.levels[name]]

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        numbers = np.reshape([numbers_in(frame[name]) for name in self.mean.index], (-1, len(frame))).T
        numbers = np.nan_to_num((numbers - self.mean.to_numpy(float)) / self.scale.to_numpy(float))
        parts = [self.splines.transform(numbers) if self.splines else numbers]
        for name, levels in self.levels.items():
            parts.append(levels.get_indexer(keys(frame, [name]))[:, None] == np.arange(len(levels)))
        return np.hstack(parts)


def numbers_in(values: pd.Series) -> np.ndarray:
    numbers, strangers = (as_floats(values), []) if is_ordered(values := typed(values)) else as_numbers(values)[:2]
    if strangers:
        raise InputError(f"column {values.name!r} held numbers in fit, but now holds {strangers[0]!r}")
    if np.isinf(numbers).any():
        raise InputError(f"column {values.name!r} contains infinity")
    return numbers
