"""A stream's rows in one form, whether they come from Python, from a file or from an earlier run."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from pp_scope.batch.rows import Rows
from pp_scope.features.alignment import Alignment
from pp_scope.features.inputs import as_inputs, as_text
from pp_scope.features.kinds import PerRow
from pp_scope.features.schema import Schema
from pp_scope.features.times import as_times
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.excerpts import plain_inputs


def dated(rows: Rows, alignment: Alignment, times: PerRow, ids: PerRow | None) -> Rows:
    """The rows with the ``times`` and ``ids`` of `Stream.adapt`, checked."""
    given = range(1, len(rows) + 1) if ids is None else alignment.align(ids, "ids")
    names = np.array([as_text(value).strip() for value in given], dtype=object)
    return replace(
        rows, times=as_times(cast(ArrayLike, alignment.align(times, "times"))), ids=names, has_ids=ids is not None
    )


def normalised(rows: Rows, adapter: Adapter) -> tuple[Rows, Schema]:
    """The rows with `plain_inputs` and a place for each known label; and the schema that reads them."""
    inputs = as_inputs(rows.inputs)
    schema = adapter.schema(inputs)
    known = np.full(len(rows), None, object) if rows.known is None else rows.known
    return replace(rows, inputs=plain_inputs(inputs, schema), known=known), schema
