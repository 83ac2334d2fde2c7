"""A scikit-learn input as a table, and a table's columns as numbers, for the learners."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import validate_data

from pp_scope.context.table import MAX_CATEGORIES, is_continuous, typed
from pp_scope.errors import InputError
from pp_scope.features.alignment import as_inputs, to_pandas
from pp_scope.features.columns import as_numbers


class ReadsTables(BaseEstimator):
    """An estimator that takes text and gaps."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _frame(self, X: Any, reset: bool = False) -> Any:
        """X, checked against what this was fitted on. Named columns may come in any order."""
        if sparse.issparse(X):
            raise InputError("X is a sparse matrix; pass X.toarray(), or for word counts use ScopeClassifier")
        is_frame = isinstance(X := to_pandas(X), pd.DataFrame)
        if is_frame and not reset and set(X) == set(getattr(self, "feature_names_in_", ())):
            X = X[self.feature_names_in_]
        try:
            X = validate_data(self, X, reset=reset, skip_check_array=is_frame, dtype=None, ensure_all_finite=False)
        except ValueError as error:
            raise InputError(" ".join(str(error).split())) from None
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        return as_inputs(pd.DataFrame(X).set_axis(names, axis=1).reset_index(drop=True).infer_objects())


def named(frame: pd.DataFrame, context: Any) -> list[str]:
    """The names of columns that are given by name or by position."""
    given = context if pd.api.types.is_list_like(context) else [context]
    try:
        return list(
            frame[[frame.columns[each] if isinstance(each, Integral) else each for each in given]].columns.unique()
        )
    except LookupError:
        raise InputError(f"the context {context!r} is none of the {frame.shape[1]} columns of X") from None


def is_gradual(values: pd.Series) -> bool:
    """Is this context a measurement? A few dozen whole numbers are taken for codes, such as speakers'."""
    values = typed(values)
    return is_continuous(values) and (
        values.dtype.kind == "M" or values.nunique() > MAX_CATEGORIES or bool((values % 1).any())
    )


def keys(columns: pd.DataFrame) -> np.ndarray:
    """One text for each row's combination of values."""
    return np.array(list(map(str, columns.to_numpy().tolist())))


def numbers_in(values: pd.Series) -> np.ndarray:
    """Dates become seconds since 1970, and an empty cell is NaN."""
    if (values := typed(values)).dtype.kind == "M":
        values = (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    numbers, strangers, _ = as_numbers(values)
    for cell in (*strangers, *numbers[np.isinf(numbers)]):
        raise InputError(f"column {values.name!r} must hold finite numbers, but has {cell}")
    return numbers


def encoder(for_numbers: Any) -> ColumnTransformer:
    """Numbers pass through this transformer, with the mean for a gap. Text becomes indicators."""
    numbers = make_pipeline(SimpleImputer(keep_empty_features=True), for_numbers)
    indicators = OneHotEncoder(handle_unknown="ignore", max_categories=MAX_CATEGORIES, sparse_output=False)
    steps = [("numbers", numbers, make_column_selector(dtype_include=float))]
    return ColumnTransformer(steps, remainder=indicators, verbose_feature_names_out=False).set_output(
        transform="default"
    )
