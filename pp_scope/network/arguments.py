"""A network's arguments as checked arrays, each a copy of what was given."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.network.design import Floats

Matrix: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix


def finite(value: ArrayLike, name: str) -> Floats:
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains NaN or infinity")
    return array


def shaped(value: ArrayLike, name: str, shape: tuple[int, ...]) -> Floats:
    array = finite(value, name)
    if array.shape == shape:
        return array
    if array.ndim == 0 or (array.shape == shape[:1] and not array.any()):
        return np.full(shape, array.sum())
    raise InputError(f"{name} must be a scalar or have shape {shape}; got {array.shape}")


def non_negative(value: ArrayLike, name: str, shape: tuple[int, ...]) -> Floats:
    array = shaped(value, name, shape)
    if (array < 0).any():
        raise InputError(f"{name} must not be negative")
    return array


def sparse_features(features: Matrix, n_rows: int) -> sparse.csr_array:
    given = features if isinstance(features, sparse.sparray | sparse.spmatrix) else finite(features, "local_features")
    if given.ndim != 2 or given.shape[0] != n_rows:
        raise InputError(
            f"local_features must have shape ({n_rows}, d), a row for each global score; got {given.shape}"
        )
    matrix = sparse.csr_array(given, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise InputError("local_features contains NaN or infinity")
    return matrix
