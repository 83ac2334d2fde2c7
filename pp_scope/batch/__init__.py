"""Predict many scopes: in one process, on one machine's cores, or on a Dask cluster."""

from pp_scope.batch.rows import Rows

__all__ = ["Rows"]
