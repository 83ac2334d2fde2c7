"""Predict many scopes: in one process, on one machine's cores, or on a Dask cluster."""

from pp_scope.batch.pools import Workers
from pp_scope.batch.rows import Rows
from pp_scope.batch.run import Run, predict_to_file
from pp_scope.batch.work import Record

__all__ = ["Record", "Rows", "Run", "Workers", "predict_to_file"]
