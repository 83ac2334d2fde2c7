"""Checks on what the user gives beside X: labels and scope ids."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from pp_scope.errors import InputError

MAX_CLASSES = 1000


def as_labels(y: Any, n_rows: int) -> Any:
    if y is None:
        raise InputError("ScopeClassifier requires y to be passed, but the target y is None")
    if isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        y = np.array(y, dtype=object)  # NumPy would turn them all into strings
    try:
        labels = column_or_1d(y, warn=True)
    except ValueError as error:
        raise InputError(str(error).splitlines()[0]) from None
    if len(labels) != n_rows:
        raise InputError(f"X has {n_rows} rows, but y has {len(labels)} labels")
    if (missing := pd.isna(labels)).any():
        raise InputError(f"y contains NaN or None in {missing.sum()} rows, first in row {missing.argmax()}")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == np.round(labels))).all():
        raise InputError("Unknown label type: y holds continuous values or infinity, not classes")
    return labels


def encode_labels(labels: Any) -> tuple[Any, Any]:
    """The sorted classes, and each row's position among them."""
    try:
        classes, positions = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("Unknown label type: y mixes labels that cannot be compared") from None
    if len(classes) < 2:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}; training needs at least two")
    if len(classes) > MAX_CLASSES or len(classes) == len(labels) > 20:
        raise InputError(
            f"y has {len(classes)} classes in {len(labels)} rows, and looks like an id; the limit is {MAX_CLASSES}"
        )
    return classes, positions


def encode_scopes(scopes: Any, n_rows: int) -> Any:
    """Each row's scope as 0, 1, …, or −1 where its id is blank."""
    if isinstance(scopes, str) or not hasattr(scopes, "__len__"):
        raise InputError(f"scopes must hold a scope id for each row, such as a column of X; got {scopes!r}")
    ids = list(scopes.itertuples(index=False) if isinstance(scopes, pd.DataFrame) else scopes)
    if len(ids) != n_rows:
        raise InputError(f"X has {n_rows} rows, but scopes has {len(ids)}")
    ids = [tuple(id_) if isinstance(id_, list | np.ndarray) else id_ for id_ in ids]
    blanked = [None if isinstance(id_, str) and not id_.strip() else id_ for id_ in ids]
    return pd.factorize(pd.Series(blanked, dtype=object))[0]
