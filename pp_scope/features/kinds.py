"""The types of what users give and of the arrays that it becomes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

#: X as the user gives it: texts, a table of pandas, Polars or Arrow, or a matrix.
Data: TypeAlias = Iterable[object] | pd.DataFrame | sparse.sparray | sparse.spmatrix
#: Something for each row of X: a list, an array, a Series, or a frame with as many rows.
PerRow: TypeAlias = Sequence[object] | NDArray[np.generic] | pd.Series | pd.DataFrame
#: {row position: label}, or a label or a blank for each row.
KnownLabels: TypeAlias = Mapping[int, Hashable] | PerRow
#: {class: share}, or the shares in the order of the classes.
ClassMix: TypeAlias = Mapping[Hashable, float] | ArrayLike

#: Labels or classes, of whatever type the user gave.
Labels: TypeAlias = NDArray[np.generic]
#: Strings, or values among which None can stand.
Objects: TypeAlias = NDArray[np.object_]
#: Positions or counts.
Integers: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]
#: What a cell that holds several values may be.
LISTS = (list, tuple, np.ndarray)


class Classifier(Protocol):
    """A fitted classifier of the user's own."""

    classes_: ArrayLike

    def predict_proba(self, X: Data, /) -> ArrayLike:
        """A row for each row of X, and a column for each of ``classes_``."""
