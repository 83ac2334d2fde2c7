"""A stream's rows in one form, whether they come from Python, from a file or from an earlier run."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pp_scope.batch.rows import Rows
from pp_scope.errors import InputError
from pp_scope.features.inputs import as_inputs, as_text
from pp_scope.features.schema import Schema
from pp_scope.io.table import as_times
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.excerpts import plain_inputs


def dated(rows: Rows, times: Any, ids: Any) -> Rows:
    """The rows with the ``times`` and ``ids`` of `Stream.adapt`, checked."""
    n, moments = len(rows), as_times(times)
    if len(moments) != n:
        raise InputError(f"X has {n} rows, but times has {len(moments)}")
    return replace(rows, times=moments, ids=_names(range(1, n + 1) if ids is None else ids, n))


def normalised(rows: Rows, adapter: Adapter) -> tuple[Rows, Schema]:
    """The rows with `plain_inputs` and a place for each known label; and the schema that reads them."""
    inputs = as_inputs(rows.inputs)
    schema = adapter.schema(inputs)
    known = np.full(len(rows), None, object) if rows.known is None else rows.known
    return replace(rows, inputs=plain_inputs(inputs, schema), known=known), schema


def _names(ids: Any, n_rows: int) -> NDArray[np.object_]:
    if isinstance(ids, str) or np.ndim(ids) != 1 or len(ids) != n_rows:
        raise InputError(f"ids must hold one value for each of the {n_rows} rows of X")
    return np.array([as_text(value).strip() for value in ids], dtype=object)
